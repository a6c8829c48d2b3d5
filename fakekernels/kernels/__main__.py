"""`python -m fakekernels.kernels` brings `index.txt` up to date with the rules."""

from fakekernels import registry

if __name__ == "__main__":
    for_other_releases = {op for op in registry.read_index() if not registry.runs_a_kernel(op)}
    names = sorted(for_other_releases.union(registry.all_rules()))
    with open(registry.INDEX_PATH, "w", encoding="utf-8", newline="\n") as file:
        file.write("# The overloads that have a rule. Written by: python -m fakekernels.kernels\n")
        file.writelines(f"{op}\n" for op in names)
    print(f"{len(names)} overloads have a rule.")
