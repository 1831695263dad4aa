"""The cost of a warm walk on saved stacks."""

from binaries.shadow import runs

SAVED_STACKS = [
    "Mach-O-arm64-clang-O2-fomit-frame-pointer",
    "Mach-O-armv7-clang-O2-fomit-frame-pointer-mthumb",
    "ELF-x86_64-gcc-O2-fomit-frame-pointer",
    "ELF-armv7-gcc-O2-fomit-frame-pointer-mthumb",
    "PE-arm64-clang-O2-fomit-frame-pointer",
    "Mach-O-arm64-libsqlite3",
    "ELF-arm64-glibc",
]


def warm_walks():
    print("| Saved stacks | Frames | ns a frame |\n|---|--:|--:|")
    for run in runs.RUNS:
        if str(run) in SAVED_STACKS:
            counts, _ = runs.score(run, 400_000, ["--time"])
            print(f"| {run} | {counts['frames']:,} | {counts['nanoseconds_per_frame']:.0f} |")


if __name__ == "__main__":
    warm_walks()
