import importlib
import os
import pkgutil
import platform
import sys

from tests import bench

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; medians")
for module in (it.name for it in pkgutil.iter_modules(bench.__path__) if not it.name.startswith("_")):
    for name, benchmark in vars(importlib.import_module(f"{bench.__name__}.{module}")).items():
        if name.startswith("bench_") and any(word in name for word in sys.argv[1:] or [""]):
            print(f"\n{benchmark.__doc__} [{name.removeprefix('bench_')}]")
            for what, figure, baseline in benchmark():
                print(f"  {what:<52} {figure:>10}   {baseline}".rstrip(), flush=True)
