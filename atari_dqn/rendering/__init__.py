"""Video, saliency and the live window."""
