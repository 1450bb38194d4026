import re
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_each_workload_name_resolves_to_a_function(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    paths = list(ROOT.glob("benchmarks/*.py"))
    module_names = "|".join(path.stem for path in paths)
    source = "".join(path.read_text("utf-8") for path in paths)
    workload_names = re.findall(rf'"((?:{module_names})\.\w+)"', source)
    assert "workloads.run_engine" in workload_names
    import_module("benchmarks.__main__")
    for name in workload_names:
        assert callable(import_module("benchmarks.measurement").load_workload(name))
