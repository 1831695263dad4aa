"""Has rspd judge lldb's breakpoint conditions on the device: `command script import` this file.

lldb never sends a condition to its server. So when lldb has found one false, this translates it, with the debug
information of that frame, into a `monitor condition` that lets through at least the hits that lldb would stop at.
lldb still judges those. The translations are withdrawn at every stop, since the user may then change anything.

lldb tells a script of a false condition in no other way than through its log, so this listens to that.
"""

from __future__ import annotations

import re
import threading
from typing import Any, NamedTuple

import lldb  # type: ignore[import]

TOKEN = re.compile(r"\s*(\d[\w.']*|[A-Za-z_]\w*|'(?:\\.|[^\\'])'|->|<<|>>|[<>=!]=|&&|\|\||\+\+|--|\S)")
FALSE_HIT = re.compile(r"Condition evaluated for breakpoint (\d+)\.(\d+) on thread (\w+) condition_says_stop: 0")
ANY_HIT = re.compile(r"Hit breakpoint location: (\d+)\.(\d+)")
PRECEDENCE = ["||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"]
CAST_WORD = re.compile(r"short|int|long|signed|unsigned|u?int(8|16|32|64|ptr)_t|s?size_t")
NAMED_CONSTANTS = {"true": "1", "false": "0", "nullptr": "0", "NULL": "0", "nil": "0"}
DWARF_REGISTERS = {
    ("x86_64",): ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *(f"r{n}" for n in range(8, 16))],
    ("arm64", "aarch64"): [*(f"x{n}" for n in range(31)), "sp"],
    ("arm", "thumb"): [*(f"r{n}" for n in range(13)), "sp", "lr"],
}
INTEGER_FLAGS = lldb.eTypeIsInteger | lldb.eTypeIsEnumeration


class Untranslatable(Exception):
    pass


class Value(NamedTuple):
    """`text` is an expression of rspd's: the value itself or, if it is `in_memory`, its address."""

    text: str
    type: Any = None  # lldb's; None for what C's arithmetic has produced
    in_memory: bool = False
    bits: tuple[int, int] | None = None  # a bit field's offset and width


def integer_name(kind: Any) -> str:
    if kind.GetTypeFlags() & lldb.eTypeIsEnumeration:
        kind = kind.GetEnumerationIntegerType().GetCanonicalType()
    if kind.GetByteSize() not in (1, 2, 4, 8) or not (kind.IsPointerType() or kind.GetTypeFlags() & INTEGER_FLAGS):
        raise Untranslatable(f"rspd does not compute with {kind.GetName()}")
    return f"{'' if kind.GetTypeFlags() & lldb.eTypeIsSigned else 'u'}int{8 * kind.GetByteSize()}_t"


def scalar(value: Value) -> str:
    if value.type is None:
        return value.text
    name = integer_name(value.type)
    if value.bits is None:
        return f"(*({name} *){value.text})" if value.in_memory else f"(({name}){value.text})"
    offset, width = value.bits
    size = next((size for size in (8, 16, 32, 64) if offset % size + width <= size), None)
    if size is None:
        raise Untranslatable("a bit field spans two words")
    word = f"(uint64_t)*(uint{size}_t *)({value.text} + {offset // size * size // 8})"
    wide = "uint64_t" if name[0] == "u" else "int64_t"
    promoted = "int" if width < 32 else name.replace("64", "32") if width == 32 else name
    return f"(({promoted})(({wide})({word} << {64 - offset % size - width}) >> {64 - width}))"


def typed(text: str, kind: Any, in_memory: bool) -> Value:
    kind = kind.GetCanonicalType()
    if not kind.IsReferenceType():
        return Value(text, kind, in_memory)
    return typed(f"((uint64_t)*(uintptr_t *){text})" if in_memory else text, kind.GetDereferencedType(), True)


def is_pointer(value: Value) -> bool:
    return value.type is not None and bool(value.type.IsPointerType())


def is_enumeration(value: Value) -> bool:
    return value.type is not None and bool(value.type.GetTypeFlags() & lldb.eTypeIsEnumeration)


def element(base: Value, index: str) -> Value:
    if base.type is not None and base.type.IsArrayType() and base.in_memory:
        address, kind = base.text, base.type.GetArrayElementType()
    elif is_pointer(base):
        address, kind = f"(uint64_t){scalar(base)}", base.type.GetPointeeType()
    else:
        raise Untranslatable("only pointers and arrays can be followed")
    if not kind.GetByteSize():
        raise Untranslatable(f"the size of {kind.GetName()} is not known")
    return typed(
        f"({address} + (int64_t){index} * {kind.GetByteSize()})" if index != "0" else f"({address})", kind, True
    )


def find_field(kind: Any, name: str) -> tuple[Any, int] | None:
    """The field and the offset in bytes of the class that has it."""
    for field in kind.fields:
        if field.GetName() == name:
            return field, 0
    bases = [] if kind.GetNumberOfVirtualBaseClasses() else kind.bases
    for part in [*(field for field in kind.fields if not field.GetName()), *bases]:
        found = find_field(part.GetType().GetCanonicalType(), name)
        if found:
            return found[0], found[1] + part.GetOffsetInBytes()
    return None


def member(whole: Value, name: str) -> Value:
    records = lldb.eTypeClassStruct | lldb.eTypeClassClass | lldb.eTypeClassUnion
    found = find_field(whole.type, name) if whole.in_memory and whole.type.GetTypeClass() & records else None
    if not found:
        raise Untranslatable(f"the member {name} has no fixed place in memory")
    field, start = found
    if field.IsBitfield():
        bits = (8 * start + field.GetOffsetInBits(), field.GetBitfieldSizeInBits())
        return Value(whole.text, field.GetType().GetCanonicalType(), True, bits)
    return typed(f"({whole.text} + {start + field.GetOffsetInBytes()})", field.GetType(), True)


def run(debugger: Any, command: str) -> tuple[bool, str]:
    result = lldb.SBCommandReturnObject()
    debugger.GetCommandInterpreter().HandleCommand(command, result)
    return result.Succeeded(), (result.GetOutput() or "") + (result.GetError() or "")


class Scope:
    """Where the names of a frame are, each time that its pc is reached."""

    def __init__(self, frame: Any) -> None:
        self.frame = frame
        self.target = frame.GetThread().GetProcess().GetTarget()
        self.doubts: set[str] = set()  # any of these being true means that a place is not where it was found

    def look_up(self, name: str) -> Value:
        variable = self.frame.FindVariable(name, lldb.eNoDynamicValues)
        if variable.GetValueType() in (lldb.eValueTypeVariableLocal, lldb.eValueTypeVariableArgument):
            return self._local(variable.GetNonSyntheticValue())
        this = self.frame.FindVariable("this", lldb.eNoDynamicValues)
        if this.IsValid() and this.GetChildMemberWithName(name).IsValid():
            return member(element(self._local(this), "0"), name)

        # Only lldb's compiler knows which of several namespaces and files is meant.
        options = lldb.SBExpressionOptions()
        options.SetAllowJIT(False)
        options.SetSuppressPersistentResult(True)
        found = self.frame.EvaluateExpression(f"&{name}", options)
        address = found.GetValueAsUnsigned()
        is_static = found.GetError().Success() and self.target.ResolveLoadAddress(address).GetSection().IsValid()
        if is_static and not self.frame.FindValue(name, lldb.eValueTypeVariableThreadLocal).IsValid():
            return typed(f"{address:#x}ULL", found.GetType().GetPointeeType(), True)
        found = self.frame.EvaluateExpression(name, options)
        for constant in found.GetType().GetCanonicalType().GetEnumMembers():
            if constant.GetName() == name:
                return typed(f"{constant.GetValueAsUnsigned():#x}ULL", found.GetType(), False)
        raise Untranslatable(f"{name} has no fixed place")

    def _location(self, variable: Any) -> str:
        """Its DWARF expression at pc, as lldb prints it."""
        listing = run(self.target.GetDebugger(), f"image lookup --verbose --address {self.frame.GetPC():#x}")[1]
        line = variable.GetDeclaration().GetLine()
        declared = rf".*:{line}\b" if line else ""
        pattern = rf'name = "{variable.GetName()}", .*location = (?:\[.*?\) -> )?(.*?), decl ={declared}'
        locations: set[str] = set(re.findall(pattern, listing))
        return locations.pop() if len(locations) == 1 else ""

    def _local(self, variable: Any) -> Value:
        location, kind = self._location(variable), variable.GetType()
        if register := re.fullmatch(r"DW_OP_reg(\d+) \w+", location):
            return typed(self._register(int(register[1])), kind, False)
        if relative := re.fullmatch(r"DW_OP_breg(\d+) \w+([-+]\d+)(, DW_OP_stack_value)?", location):
            return typed(f"({self._register(int(relative[1]))} {relative[2]})", kind, not relative[3])
        if re.fullmatch(r"DW_OP_fbreg [-+]?\d+", location) and variable.GetLoadAddress() != lldb.LLDB_INVALID_ADDRESS:
            return typed(self._on_stack(variable.GetLoadAddress()), kind, True)
        if re.fullmatch(r"DW_OP_(lit\d+|const\w+ \S+), DW_OP_stack_value", location):
            return typed(f"{variable.GetValueAsUnsigned():#x}ULL", kind, False)
        raise Untranslatable(f"{variable.GetName()} is not simply in a register or on the stack")

    def _register(self, number: int) -> str:
        cpu = self.target.GetTriple()
        names: list[str] = next((names for prefix, names in DWARF_REGISTERS.items() if cpu.startswith(prefix)), [])
        if number >= len(names):
            raise Untranslatable("a variable is in a vector register")
        return f"(uint64_t)${names[number]}"

    def _on_stack(self, address: int) -> str:
        """A frame whose size varies has a frame pointer, and is then not the same distance from it."""
        sp, fp, top = self.frame.GetSP(), self.frame.GetFP(), self.frame.GetCFA()
        if sp <= fp <= top:
            if self.target.GetTriple().startswith("x86_64") and fp + 16 != top and address >= top:
                raise Untranslatable("an argument lies beyond a realigned frame")
            self.doubts.add(f"$fp - $sp != {fp - sp}")
        return f"((uint64_t)$sp {address - sp:+})"


class Parser:
    """The part of C that has no side effects and no floating point."""

    def __init__(self, text: str, scope: Scope) -> None:
        self.tokens: list[str] = [*TOKEN.findall(text), ""]
        self.scope = scope

    def whole(self) -> str:
        text = scalar(self._choice())
        self._expect("")
        return text

    def _accept(self, choices: str) -> str:
        return self.tokens.pop(0) if self.tokens[0] in choices.split() else ""

    def _expect(self, token: str) -> None:
        if self.tokens[0] != token:
            raise Untranslatable(f"rspd has no `{self.tokens[0]}` there")
        self.tokens.pop(0)

    def _number(self, value: Value) -> str:
        if is_pointer(value) or is_enumeration(value):
            raise Untranslatable("it does arithmetic on a pointer or an enumeration")
        return scalar(value)

    def _choice(self) -> Value:
        test = self._binary(0)
        if not self._accept("?"):
            return test
        first = self._number(self._choice())
        self._expect(":")
        return Value(f"({scalar(test)} ? {first} : {self._number(self._choice())})")

    def _binary(self, level: int) -> Value:
        if level == len(PRECEDENCE):
            return self._unary()
        left = self._binary(level + 1)
        while operator := self._accept(PRECEDENCE[level]):
            right = self._binary(level + 1)
            # Comparing pointers to different classes may adjust one of them.
            are_alike = left.type is not None and right.type is not None and left.type == right.type
            is_exact = operator in ("||", "&&") or (
                are_alike and operator[0] in "<>=!" and operator not in ("<<", ">>")
            )
            is_exact |= operator in ("==", "!=") and not (is_pointer(left) and is_pointer(right))
            convert = scalar if is_exact else self._number
            left = Value(f"({convert(left)} {operator} {convert(right)})")
        return left

    def _unary(self) -> Value:
        if self._accept("*"):
            return element(self._unary(), "0")
        if self._accept("!"):
            return Value(f"(!{scalar(self._unary())})")
        if self._accept("&"):
            place = self._unary()
            if not place.in_memory or place.bits:
                raise Untranslatable("it takes the address of what has none")
            return Value(place.text, place.type.GetPointerType())
        if operator := self._accept("- + ~"):
            return Value(f"({operator}{self._number(self._unary())})")
        if self.tokens[0] == "(" and CAST_WORD.fullmatch(self.tokens[1]):
            self._expect("(")
            words = []
            while CAST_WORD.fullmatch(self.tokens[0]):
                words.append(self.tokens.pop(0))
            self._expect(")")
            return Value(f"(({' '.join(words)}){scalar(self._unary())})")
        return self._postfix(self._primary())

    def _postfix(self, value: Value) -> Value:
        while operator := self._accept(". -> ["):
            if operator == "[":
                value = element(value, self._number(self._choice()))
                self._expect("]")
            elif self.tokens[0]:
                value = member(element(value, "0") if operator == "->" else value, self.tokens.pop(0))
        return value

    def _primary(self) -> Value:
        if self._accept("("):
            value = self._choice()
            self._expect(")")
            return value
        token = self.tokens[0]
        if token[:1].isdigit() or (token[:1] == "'" and token.isascii()) or token in NAMED_CONSTANTS:
            return Value(NAMED_CONSTANTS.get(self.tokens.pop(0), token))
        if not token.isidentifier():
            raise Untranslatable(f"rspd has no `{token}` there")
        if self.tokens[1] == "(":
            raise Untranslatable(f"it calls {token}")
        return self.scope.look_up(self.tokens.pop(0))


def translate(frame: Any, conditions: list[str]) -> str:
    scope = Scope(frame)
    texts = [Parser(condition, scope).whole() for condition in conditions]
    return " || ".join([*sorted(scope.doubts), *texts])


def conditions_at(target: Any, address: int) -> list[str]:
    """Of all the user's breakpoints there. One that has none gives an empty text."""
    locations = (breakpoint.FindLocationByAddress(address) for breakpoint in target.breakpoints)
    return [condition_of(location) for location in locations if location.IsValid() and location.IsEnabled()]


def condition_of(location: Any) -> str:
    return location.GetCondition() or location.GetBreakpoint().GetCondition() or ""


def tell(debugger: Any, notice: str) -> None:
    debugger.GetOutputFile().Write(f"rspd: {notice}\n".encode())
    debugger.GetOutputFile().Flush()


def is_wanted(location: Any) -> bool:
    return bool(location.IsValid() and location.GetBreakpoint().IsEnabled())


class StandIns:
    """lldb 21 compiles a location's condition at its first hit and never again, whatever the server, so it would miss
    the hits of a changed one. A new breakpoint takes that location's place, before lldb judges the hit."""

    def __init__(self, debugger: Any, changes: Any) -> None:
        self.debugger, self.changes = debugger, changes
        self.compiled: dict[tuple[int, int, int], str] = {}  # by process, breakpoint and location
        self.originals: dict[int, tuple[int, int]] = {}  # by the stand-in's number

    def on_hit(self, number: int, location_number: int) -> None:
        target = self.debugger.GetSelectedTarget()
        key = self.originals.get(number, (number, location_number))
        location = target.FindBreakpointByID(key[0]).FindLocationByID(key[1])
        stand_in = target.FindBreakpointByID(number) if number in self.originals else None
        if stand_in and not is_wanted(location):
            stand_in.SetAutoContinue(True)  # lldb would stop at a breakpoint that was deleted now
            return
        condition = condition_of(location) if location.IsValid() else ""
        place = (target.GetProcess().GetUniqueID(), *key)
        is_stale = bool(condition) and condition != self.compiled.setdefault(place, condition)
        if is_stale and stand_in and stand_in.GetCondition() == condition:
            return
        if is_stale:
            self._replace(target, location, condition)
        elif stand_in:
            location.SetEnabled(True)
        if stand_in:
            self.originals.pop(number, None)
            target.BreakpointDelete(number)

    def on_change(self) -> None:
        """The user may have deleted or disabled either of the two."""
        target = self.debugger.GetSelectedTarget()
        for number, key in list(self.originals.items()):
            location = target.FindBreakpointByID(key[0]).FindLocationByID(key[1])
            is_over = not is_wanted(location) or not target.FindBreakpointByID(number).IsValid()
            if is_over:
                self.originals.pop(number, None)
                location.SetEnabled(True)
                target.BreakpointDelete(number)

    def _replace(self, target: Any, location: Any, condition: str) -> None:
        target.GetBroadcaster().AddListener(self.changes, lldb.SBTarget.eBroadcastBitBreakpointChanged)
        original = location.GetBreakpoint()
        stand_in = target.BreakpointCreateBySBAddress(location.GetAddress())
        stand_in.SetCondition(condition)
        commands = lldb.SBStringList()
        if location.GetCommandLineCommands(commands) or original.GetCommandLineCommands(commands):
            stand_in.SetCommandLineCommands(commands)
        for option in ("AutoContinue", "IgnoreCount", "ThreadID", "ThreadIndex", "ThreadName", "QueueName"):
            if (value := getattr(location, f"Get{option}")()) not in (None, 0, lldb.UINT32_MAX):
                getattr(stand_in, f"Set{option}")(value)
        location.SetEnabled(False)
        self.originals[stand_in.GetID()] = (original.GetID(), location.GetID())
        tell(
            self.debugger,
            f"this lldb ignores a changed condition, so breakpoint {stand_in.GetID()} stands in for "
            f"{original.GetID()}.{location.GetID()}",
        )


class Offloader:
    def __init__(self, debugger: Any) -> None:
        self.debugger = debugger
        self.installed: set[int] = set()
        self.seen: set[int] = set()  # until the next stop
        self.translations: dict[tuple[Any, ...], str] = {}
        self.explained: set[str] = set()
        self.process_id = 0
        self.is_busy = False
        self.changes = lldb.SBListener("rspd")
        self.stand_ins = StandIns(debugger, self.changes) if "version 21." in debugger.GetVersionString() else None
        threading.Thread(target=self._follow_changes, daemon=True).start()

        # A debugger of its own, since one that has a log callback sends it every log that the user enables.
        self.logger = lldb.SBDebugger.Create(False, self._on_log)
        self.logger.EnableLog("lldb", ["break"])

    def monitor(self, command: str) -> tuple[bool, str]:
        has_run, text = run(self.debugger, f"process plugin packet monitor {command}")
        return has_run and "response: OK" in text, text

    def withdraw(self) -> None:
        self.seen.clear()
        while self.installed:
            self.monitor(f"condition clear {self.installed.pop():#x}")

    def _follow_changes(self) -> None:
        """An IDE changes breakpoints while the program runs."""
        event = lldb.SBEvent()
        while True:
            if self.changes.WaitForEvent(lldb.UINT32_MAX, event):
                self.withdraw()
                if self.stand_ins:
                    self.stand_ins.on_change()

    def _on_log(self, line: str) -> None:
        if self.stand_ins and not self.is_busy and (reached := ANY_HIT.search(line)):
            self.stand_ins.on_hit(int(reached[1]), int(reached[2]))
        hit = FALSE_HIT.search(line)
        if not hit or self.is_busy:
            return
        self.is_busy = True
        try:
            self._on_false_hit(*(int(number, 0) for number in hit.groups()))
        finally:
            self.is_busy = False

    def _hears_of_stops(self, target: Any) -> bool:
        """The user may have deleted or disabled our hook."""
        hooks = run(self.debugger, "target stop-hook list")[1]
        hook = re.search(rf"State: (\w+)\s+Class: ?{__name__}\.Withdrawal", hooks)
        if hook:
            return hook[1] == "enabled"
        target.GetBroadcaster().AddListener(self.changes, lldb.SBTarget.eBroadcastBitBreakpointChanged)
        return run(self.debugger, f"target stop-hook add -P {__name__}.Withdrawal")[0]

    def _is_needed_by_lldb(self, address: int) -> bool:
        """A step may put a breakpoint of lldb's own there, which rspd could not tell from the user's."""
        plans = run(self.debugger, "thread plan list")[1]
        internal = run(self.debugger, "breakpoint list --internal")[1]
        return "Element 1" in plans or f"address = {address:#018x}" in internal

    def _on_false_hit(self, number: int, location_number: int, tid: int) -> None:
        target = self.debugger.GetSelectedTarget()
        location = target.FindBreakpointByID(number).FindLocationByID(location_number)
        frame = target.GetProcess().GetThreadByID(tid).GetFrameAtIndex(0)
        address = location.GetLoadAddress()
        if self.process_id != target.GetProcess().GetUniqueID():
            self.process_id = target.GetProcess().GetUniqueID()
            self.installed, self.seen, self.translations = set(), set(), {}
        if address != frame.GetPC() or address in self.seen:
            return
        self.seen.add(address)
        conditions = conditions_at(target, address)
        is_rspd, existing = self.monitor("condition list")
        if not is_rspd or not all(conditions) or re.search(rf"^{address:#x}: .* hits", existing, re.MULTILINE):
            return
        if self._is_needed_by_lldb(address) or not self._hears_of_stops(target):
            return
        try:
            self._install(frame, conditions)
        except Untranslatable as reason:
            notice = f"lldb judges `{' or '.join(conditions)}` itself, which is slow: {reason}"
            if notice not in self.explained:
                self.explained.add(notice)
                tell(self.debugger, notice)

    def _install(self, frame: Any, conditions: list[str]) -> None:
        address = frame.GetPC()
        key = (frame.GetModule().GetUUIDString(), address, *conditions)
        if key not in self.translations:
            self.translations[key] = translate(frame, conditions)
        is_taken, reply = self.monitor(f"condition {address:#x} {self.translations[key]}")
        if not is_taken:
            raise Untranslatable("".join(re.findall(r"column \d+: (.*)", reply)) or "rspd refuses it")
        self.installed.add(address)


OFFLOADERS: dict[int, Offloader] = {}


class Withdrawal:
    """The stop hook."""

    def __init__(self, target: Any, _arguments: Any, _globals: Any) -> None:
        self.offloader = OFFLOADERS[target.GetDebugger().GetID()]

    def handle_stop(self, _context: Any, _stream: Any) -> bool:
        self.offloader.withdraw()
        return True


def __lldb_init_module(debugger: Any, _globals: Any) -> None:
    if debugger.GetID() not in OFFLOADERS:
        OFFLOADERS[debugger.GetID()] = Offloader(debugger)
