"""Rules for the source as a whole. Each check is also shown source that breaks its rule.

The order of the packages is held by the import linter; see pyproject.toml.
"""

import ast
import graphlib
from collections import defaultdict

import pytest
from support.paths import PACKAGE

DASK_NAMESAKES = {
    f"AnyBoost{kind}": ["anyboost.dask.estimators", f"anyboost.estimators.{kind.lower()}"]
    for kind in ("Classifier", "Ranker", "Regressor")
}


@pytest.fixture(scope="module")
def source():
    """Each module's syntax tree, by its dotted name."""
    trees = {}
    for path in sorted(PACKAGE.rglob("*.py")):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        trees[name.removesuffix(".__init__")] = ast.parse(path.read_text("utf-8"))
    assert {"anyboost.tree.grow.loop", "anyboost.plot"} <= trees.keys()
    return trees


def parsed(**modules):
    """Source for the checks to fail on. `a_x` is the module `anyboost.a.x`."""
    return {f"anyboost.{name.replace('_', '.')}": ast.parse(text) for name, text in modules.items()}


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def imports(tree):
    """The dotted name of all that a module imports from anyboost, wherever the statement is."""
    names = [alias.name for node in nodes(tree, ast.Import) for alias in node.names]
    for node in nodes(tree, ast.ImportFrom):
        assert not node.level, "imports must be absolute"
        names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.startswith("anyboost.")]


def import_circle(source):
    """Some circle, or None. The root imports nothing until a name is asked for, and is left out."""
    graph = {
        module: {name if name in source else name.rpartition(".")[0] for name in imports(tree)}
        for module, tree in source.items()
        if module != "anyboost"
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def package_of(name):
    return ".".join(name.split(".")[:2])


def is_private(name):
    return name.startswith("_") and name != "_" and not name.endswith("__")


def is_on_self(attribute):
    return ast.unparse(attribute.value) in ("self", "cls")


def private_definitions(tree):
    names = {node.name for node in nodes(tree, ast.FunctionDef | ast.ClassDef)}
    for node in nodes(tree, ast.Name | ast.Attribute):
        if isinstance(node.ctx, ast.Store) and isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node.ctx, ast.Store) and is_on_self(node):
            names.add(node.attr)
    return set(filter(is_private, names))


def private_attributes(tree):
    names = {node.attr for node in nodes(tree, ast.Attribute)}
    for call in nodes(tree, ast.Call):
        if isinstance(call.func, ast.Name) and call.func.id in ("getattr", "setattr", "hasattr"):
            names |= {name.value for name in call.args[1:2] if isinstance(name, ast.Constant)}
    return set(filter(is_private, names))


def classes_by_name(source):
    found = defaultdict(dict)
    for module, tree in source.items():
        for node in nodes(tree, ast.ClassDef):
            found[node.name][module] = node
    return found


def foreign_private_names(source):
    """(module, name) wherever one package imports, reaches or overrides another's private name."""
    owners, classes, found = defaultdict(set), classes_by_name(source), set()
    for module, tree in source.items():
        for name in private_definitions(tree):
            owners[name].add(package_of(module))

    def ancestors(node):
        for base in node.bases:
            name = ast.unparse(base).partition("[")[0].rpartition(".")[2]
            for module, parent in classes.get(name, {}).items():
                if parent is not node:
                    yield module, parent
                    yield from ancestors(parent)

    for module, tree in source.items():
        here = package_of(module)
        names = {p for name in imports(tree) if package_of(name) != here for p in name.split(".")}
        names |= {name for name in private_attributes(tree) if here not in owners.get(name, {here})}
        for node in nodes(tree, ast.ClassDef):
            for home, parent in ancestors(node):
                if package_of(home) != here:
                    own = private_definitions(node) | private_attributes(node)
                    names |= own & private_definitions(parent)
        found |= {(module, name) for name in names if is_private(name)}
    return found


def namesakes(source):
    """The modules of each class name that has several. A leading underscore makes no difference."""
    homes = defaultdict(list)
    for module, tree in source.items():
        for node in nodes(tree, ast.ClassDef):
            homes[node.name.lstrip("_")].append(module)
    return {name: modules for name, modules in homes.items() if len(modules) > 1}


def test_no_modules_import_each_other_in_a_circle(source):
    assert import_circle(source) is None


@pytest.mark.parametrize(
    "statement",
    [
        "import anyboost.a.x",
        "from anyboost.a import x",
        "if TYPE_CHECKING:\n    from anyboost.a.x import X",
        "def later():\n    from anyboost.a.x import X",
    ],
)
def test_a_circle_is_found(statement):
    chain = {"a_x": "from anyboost.a.y import Y", "a_y": "from anyboost.b.z import Z"}
    assert import_circle(parsed(**chain, b_z="")) is None
    assert len(set(import_circle(parsed(**chain, b_z=statement)))) == 3


def test_no_package_uses_the_private_names_of_another(source):
    assert foreign_private_names(source) == set()


@pytest.mark.parametrize(
    "use",
    [
        "from anyboost.a.x import _hidden",
        "from anyboost.a._hidden import name",
        "import anyboost.a._hidden",
        "thing._hidden()",
        "thing._hidden = 1",
        "getattr(thing, '_hidden')",
        "class Child(Base):\n    def method(self): self._hidden()",
        "class Child(x.Base): pass\nclass Grandchild(Child):\n    def _hidden(self): pass",
    ],
)
def test_a_private_name_is_found_only_from_another_package(use):
    owner = "class Base:\n    def _hidden(self): pass"
    assert foreign_private_names(parsed(a_x=owner, b_y=use)) == {("anyboost.b.y", "_hidden")}
    assert foreign_private_names(parsed(a_x=owner, a_y=use)) == set()


def test_no_two_classes_share_a_name(source):
    assert namesakes(source) == DASK_NAMESAKES


def test_a_shared_name_is_found():
    found = namesakes(parsed(a_x="class Rows: pass\nclass Other: pass", b_y="class _Rows: pass"))
    assert found == {"Rows": ["anyboost.a.x", "anyboost.b.y"]}
