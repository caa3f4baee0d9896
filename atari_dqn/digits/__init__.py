"""Reads digits in images with the recurrent attention models RAM and DRAM."""
