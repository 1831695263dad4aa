"""What ten times the threads, images, mappings or breakpoints costs rspd, in its own CPU time and peak memory."""

import os
import shutil
import sys
from pathlib import Path

os.environ.setdefault("RSPD_TIMEOUT", "600")

from rig import demand, machine, status_number


def stopped_at(backend, function, program, *args):
    server = backend.launch(program, *args)
    client = backend.connect(server, "lldb")
    return server, client, client.run_to(function).thread


def threads(backend, count):
    server, client, thread = stopped_at(backend, "ready", "stacks", count, 10)
    demand(len(client.json("jThreadsInfo")) == count + 1, "threads are missing")
    demand(client.monitor("bt all")[1].count("descend") == 10 * count, "frames are missing")
    client.step(thread)
    return server


def images(backend, count):
    original = backend.build("relay", shared=True).path
    libraries = [shutil.copy(original, backend.folder / f"library{number}.so") for number in range(count)]
    server, client, _ = stopped_at(backend, "called_back", "many_libraries", *libraries)
    demand(client.transfer("libraries-svr4").count(b"<library ") >= count, "images are missing")
    demand("relay" in client.monitor("bt")[1], "a frame is missing")
    return server


def mappings(backend, count):
    server, client, _ = stopped_at(backend, "ready", "mappings", count)
    address = seen = 0
    while address < 1 << 47:
        fields = dict(pair.split(":") for pair in client.request(f"qMemoryRegionInfo:{address:x}").split(";")[:2])
        address, seen = int(fields["start"], 16) + int(fields["size"], 16), seen + 1
    demand(seen >= count, "mappings are missing")
    return server


def breakpoints(backend, count):
    server, client, thread = stopped_at(backend, "ready", "mappings")
    code = client.read_int(client.address("code"), 8)
    places = [code + 16 * (number * 7919 % count) for number in range(count)]
    for place in places:
        client.breakpoint(place)
        demand(client.read(place, 16) == bytes(16), "a breakpoint shows")
    client.step(thread)
    for place in places:
        client.breakpoint(place, insert=False)
    return server


def cost(work, count):
    with machine() as backend:
        pid = work(backend, count).pid
        nanoseconds = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
        return nanoseconds / 1e6, status_number(pid, "VmHWM") / 1000


def main():
    shrink = 10 if "--quick" in sys.argv else 1
    print("| Of | Counts | CPU, ms | Ratio | Peak memory, MB | Ratio |\n|---|---|---|---|---|---|")
    for work, count in ((threads, 200), (images, 200), (mappings, 3000), (breakpoints, 3000)):
        count //= shrink
        (time, memory), (time_tenfold, memory_tenfold) = cost(work, count), cost(work, 10 * count)
        print(
            f"| {work.__name__} | {count}, {10 * count} | {time:.0f}, {time_tenfold:.0f} | {time_tenfold / time:.1f} "
            f"| {memory:.1f}, {memory_tenfold:.1f} | {memory_tenfold / memory:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
