import ast
import graphlib

from tests.helpers import ROOT

# A module may import its own package and those before it.
LAYERS = """
    runtime config environments networks runs replay agents policies evaluation rendering
    algorithms callbacks training digits reports suites api cli
    train train_digits evaluate play export suite report
""".split()  # noqa: SIM905


def list_imports():
    """Returns the modules that each module imports, also inside functions."""
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in (ROOT / "atari_dqn").rglob("*.py")
        if "_bundled" not in path.parts
    }
    imports = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                candidates = (f"{node.module}.{alias.name}" for alias in node.names)
                imports[name] |= {x if x in paths else node.module for x in candidates}
            elif isinstance(node, ast.Import):
                imports[name] |= {alias.name for alias in node.names}
    del imports["atari_dqn"]
    return {name: imported & imports.keys() for name, imported in imports.items()}


def test_imports_point_down_the_layers():
    def get_layer(module):
        return LAYERS.index(module.split(".")[1])

    imports = list_imports()
    assert "atari_dqn.training.runner" in imports["atari_dqn.training.launch"]
    upward = [(a, b) for a in imports for b in imports[a] if get_layer(a) < get_layer(b)]
    assert upward == []


def test_modules_have_no_import_cycle():
    imports = list_imports()
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)
