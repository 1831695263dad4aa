"""Holds the model's headers equal to Apple's, at compile time.

Usage: check_headers.py CLANG APPLE_HEADERS OUTPUT_FOLDER

Every integer constant, type size, field offset and field size in the model's headers is evaluated with those headers.
The values then become static assertions, compiled against Apple's headers for each CPU. The model's prototypes are
repeated there too, so one that differs from Apple's is a conflict.
"""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGETS = {"arm64": "arm64-apple-macos12", "x86_64": "x86_64-apple-macos12"}
# Apple's headers give these only when compiling for that CPU.
ONLY_ON = {"arm64": r"\b(ARM_|arm_|EXC_ARM_)", "x86_64": r"\b(x86_|EXC_I386_)"}
# No public header has these.
PRIVATE = r"PT_|CS_|ptrauth|xnu_|__pthread_kill"
PLACEHOLDER_FIELD = r"pad\d|rest|__p_starttime|tv_u?sec"


def source_of(header):
    return re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S).replace("\\\n", "")


def constants(text):
    """Object-like macros that are neither calls, pointers, strings nor other names for variables."""
    for name, value in re.findall(r"^#define (\w+) +(.+)", text, re.M):
        if re.fullmatch(r"(x86_|_)?[A-Z][A-Z0-9_]*", name) and not re.search(r'\(\)|[*"{]', value):
            yield name


def layouts(text):
    for name in re.findall(r"^typedef [\w *]+?(\w+);", text, re.M):
        yield f"sizeof({name})"
    for tag, body, alias in re.findall(r"^(?:typedef )?struct (\w*) ?\{(.*?)^\} ?(\w*);", text, re.M | re.S):
        kind = alias or f"struct {tag}"
        yield f"sizeof({kind})"
        for field in re.findall(r"([A-Za-z_]\w*)(?:\[[^]]*\])?[,;]", body):
            if not re.fullmatch(PLACEHOLDER_FIELD, field):
                yield f"__builtin_offsetof({kind}, {field})"
                yield f"sizeof((({kind} *)0)->{field})"


def prototypes(text):
    return re.findall(r"^(?!typedef)\w[\w *]+\([^;{#]*\);", text, re.M)


def includes(names):
    return "".join(f"#include <{name}>\n" for name in names)


def evaluate(clang, flags, headers, expressions):
    source = includes(headers) + "".join(f"long long value{i} = {text};\n" for i, text in enumerate(expressions))
    command = [clang, *flags, "-S", "-emit-llvm", "-xc", "-", "-o", "-"]
    output = subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout
    values = {int(index): value for index, value in re.findall(r"@value(\d+) = .*?i64 (-?\d+)", output)}
    return {text: values[index] for index, text in enumerate(expressions)}


def belongs(text, cpu):
    foreign = any(re.search(pattern, text) for other, pattern in ONLY_ON.items() if other != cpu)
    return not foreign and not re.search(rf"\b({PRIVATE})", text)


def check(clang, apple, output, folder, flags, with_types):
    headers = [str(path.relative_to(folder)) for path in sorted(folder.rglob("*.h"))]
    text = "".join(source_of(folder / name) for name in headers)
    expressions = [*constants(text), *(layouts(text) if with_types else ())]
    values = evaluate(clang, flags, headers, expressions)
    declarations = prototypes(text) if with_types else []
    for cpu, target in TARGETS.items():
        lines = [f'_Static_assert((long long)({e}) == {v}LL, "the model has {v}");' for e, v in values.items()]
        lines = [line for line in lines + declarations if belongs(line, cpu)]
        path = output.with_name(f"{output.name}-{cpu}.c")
        path.write_text(includes(name for name in headers if (apple / name).exists()) + "\n".join(lines) + "\n")
        compiler = [clang, "-target", target, "-nostdlibinc", "-isystem", apple, "-D_FORTIFY_SOURCE=0"]
        if subprocess.run([*compiler, "-fsyntax-only", "-ferror-limit=0", path]).returncode:
            sys.exit(f"{folder} differs from Apple's headers for {cpu}")
        print(f"{folder.relative_to(HERE.parents[1])}: {len(lines)} facts agree with Apple's headers for {cpu}")


def main():
    clang, apple, output = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    output.mkdir(parents=True, exist_ok=True)
    host, guest = HERE / "include", HERE / "guest/include"
    check(clang, apple, output / "debugger", host, ["-D_GNU_SOURCE", f"-I{host}"], with_types=True)
    guest_flags = ["-target", TARGETS["arm64"], "-nostdlibinc", f"-isystem{guest}"]
    check(clang, apple, output / "guest", guest, guest_flags, with_types=False)


if __name__ == "__main__":
    main()
