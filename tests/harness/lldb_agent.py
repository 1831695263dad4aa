"""Runs inside lldb and answers the requests of harness/lldb.py, one JSON line each way.

Each test gets a debugger of its own. lldb starts no event thread for it, so stops wait here until asked for.
"""

import json
import os
import time

import lldb

REASONS = {
    lldb.eStopReasonBreakpoint: "breakpoint",
    lldb.eStopReasonPlanComplete: "step",
    lldb.eStopReasonTrace: "step",
    lldb.eStopReasonWatchpoint: "watchpoint",
    lldb.eStopReasonSignal: "signal",
    lldb.eStopReasonException: "exception",
    lldb.eStopReasonExec: "exec",
}


def describe_frame(frame):
    line = frame.GetLineEntry().GetLine() if frame.GetLineEntry().IsValid() else None
    return {"function": frame.GetFunctionName(), "line": line, "pc": frame.GetPC()}


def describe_stop(process, thread):
    stop = describe_frame(thread.GetFrameAtIndex(0))
    stop["reason"] = REASONS.get(thread.GetStopReason(), "none")
    stop["thread"] = thread.GetIndexID()
    stop["description"] = thread.GetStopDescription(1024) or ""
    if stop["reason"] == "signal":
        stop["signal"] = process.GetUnixSignals().GetSignalAsCString(thread.GetStopReasonDataAtIndex(0))
    elif stop["reason"] in ("breakpoint", "watchpoint"):
        stop["number"] = thread.GetStopReasonDataAtIndex(0)
    return stop


def new_state(event):
    changed = event.GetType() & lldb.SBProcess.eBroadcastBitStateChanged
    return lldb.SBProcess.GetStateFromEvent(event) if changed else None


class Agent:
    debugger = None
    output = ""

    @property
    def process(self):
        return self.debugger.GetSelectedTarget().GetProcess()

    @property
    def frame(self):
        return self.process.GetSelectedThread().GetSelectedFrame()

    def begin(self):
        self.debugger = lldb.SBDebugger.Create(False)
        self.debugger.SetAsync(True)
        self.output = ""

    def end(self):
        lldb.SBDebugger.Destroy(self.debugger)

    def command(self, text):
        result = lldb.SBCommandReturnObject()
        self.debugger.GetCommandInterpreter().HandleCommand(text, result)
        printed = (result.GetOutput() or "") + (result.GetError() or "")
        if not result.Succeeded():
            raise RuntimeError(printed)
        return printed

    def script(self, expression):
        names = {"lldb": lldb, "debugger": self.debugger, "target": self.debugger.GetSelectedTarget()}
        names.update(process=self.process, thread=self.process.GetSelectedThread(), frame=self.frame)
        return eval(expression, names)

    def _events(self, timeout):
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            event = lldb.SBEvent()
            if self.debugger.GetListener().WaitForEvent(1, event) and lldb.SBProcess.EventIsProcessEvent(event):
                yield event
        raise RuntimeError("lldb timed out")

    def _collect_output(self):
        while text := self.process.GetSTDOUT(4096):
            self.output += text

    def wait(self, timeout):
        for event in self._events(timeout):
            self._collect_output()
            state = new_state(event)
            process = lldb.SBProcess.GetProcessFromEvent(event)
            if state == lldb.eStateExited:
                description = process.GetExitDescription() or ""
                return {"reason": "exited", "status": process.GetExitStatus(), "description": description}
            if state == lldb.eStateStopped and not lldb.SBProcess.GetRestartedFromEvent(event):
                return describe_stop(process, self._select_stopped_thread(process))

    def _select_stopped_thread(self, process):
        """As the prompt does: the selected thread if it has a reason to stop, or else the first that has."""
        for thread in [process.GetSelectedThread(), *process]:
            if thread.GetStopReason() in REASONS:
                process.SetSelectedThread(thread)
                break
        return process.GetSelectedThread()

    def wait_state(self, name, timeout):
        for event in self._events(timeout):
            if new_state(event) == getattr(lldb, f"eState{name}"):
                return

    def wait_output(self, text, timeout):
        events = self._events(timeout)
        self._collect_output()
        while text not in self.output:
            next(events)
            self._collect_output()
        return self.output

    def evaluate(self, expression):
        value = self.frame.EvaluateExpression(expression)
        if value.GetError().Fail():
            raise RuntimeError(value.GetError().GetCString())
        return {"text": value.GetSummary() or value.GetValue(), "number": value.GetValueAsSigned()}

    def read(self, address, length):
        error = lldb.SBError()
        data = self.process.ReadMemory(address, length, error)
        if not data:
            raise RuntimeError(error.GetCString())
        return data.hex()

    def write(self, address, data):
        error = lldb.SBError()
        self.process.WriteMemory(address, bytes.fromhex(data), error)
        if error.Fail():
            raise RuntimeError(error.GetCString())

    def frames(self):
        return [describe_frame(frame) for frame in self.process.GetSelectedThread()]

    def threads(self):
        return [
            [thread.GetIndexID(), thread.GetThreadID(), thread.GetName(), thread.GetFrameAtIndex(0).GetFunctionName()]
            for thread in self.process
        ]


def serve(fd):
    agent = Agent()
    with open(fd) as requests, open(os.dup(fd), "w", buffering=1) as replies:
        for line in requests:
            method, *arguments = json.loads(line)
            try:
                reply = {"result": getattr(agent, method)(*arguments)}
            except Exception as error:
                reply = {"error": str(error)}
            print(json.dumps(reply, default=str), file=replies)
    os._exit(0)
