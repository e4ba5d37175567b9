import os
import platform
import sys

from tests.bench import conversation, shell

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}; medians")
for module in (conversation, shell):
    for name, benchmark in vars(module).items():
        if name.startswith("bench_") and any(word in name for word in sys.argv[1:] or [""]):
            print(f"\n{benchmark.__doc__} [{name.removeprefix('bench_')}]")
            for what, figure, baseline in benchmark():
                print(f"  {what:<52} {figure:>10}   {baseline}".rstrip(), flush=True)
