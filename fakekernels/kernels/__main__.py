"""`python -m fakekernels.kernels` brings `index.txt` up to date with the rules, and `unbuilt.txt` with torch."""

import os

from fakekernels import versions
from fakekernels.kernels import catalogue, unbuilt
from fakekernels.schemas import runs_a_kernel

if __name__ == "__main__":
    if not os.path.exists(os.path.join(catalogue.FOLDER, "..", "..", ".ci", "run")):
        raise SystemExit("This rewrites files of the package, so it runs only in a checkout.")
    for_other_releases = {op: module for op, module in catalogue.read_index().items() if not runs_a_kernel(op)}
    index = for_other_releases | catalogue.index_of(catalogue.all_rules())
    with open(catalogue.INDEX_PATH, "w", encoding="utf-8", newline="\n") as file:
        file.write("# Each overload that has a rule, and its modules. Written by: python -m fakekernels.kernels\n")
        file.writelines(f"{op} {module}\n" for op, module in sorted(index.items()))
    print(f"{len(index)} overloads have a rule.")
    on_cpu = [rule.op for rule in catalogue.all_rules() if rule.device == "cpu"]
    unbuilt.write("{}.{}".format(*versions.TORCH), unbuilt.measured(on_cpu))
