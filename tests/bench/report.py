"""Turns samples into tables and a chart."""

import math
from collections import defaultdict
from statistics import median
from xml.sax.saxutils import escape

from rig import CABLE_RATE, PEERS

COLOURS = {"peer": "#8a8f98", "rspd": "#5b9bd5", "link": "#1f5c99"}
HIGHER_IS_BETTER = {"a second"}


def group(samples):
    """{(metric, work, client, delay): {"peer" or "rspd" or "link": values}}. A raw client has a row for each peer."""
    rows = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        clients = [sample.client]
        if sample.client == "raw":
            clients = [f"raw, beside {peer}" for peer in PEERS.values() if sample.server in (peer, "rspd")]
        for client in clients:
            column = "peer" if sample.server in PEERS.values() else sample.server
            rows[sample.metric, sample.work, client, sample.delay][column].append(sample.value)
    return rows


def number(value):
    if value >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.3g}"


def cell(metric, values, baseline):
    """The median, and how many times better it is than the baseline's, with the least and most over the runs."""
    if not values:
        return ""
    text = number(median(values) * (1000 if metric == "seconds" else 1))
    if not baseline or values is baseline or not all([*values, *baseline]):
        return text
    gains = [theirs / ours for ours, theirs in zip(values, baseline, strict=False)]
    if metric in HIGHER_IS_BETTER:
        gains = [1 / gain for gain in gains]
    spread = f", {min(gains):.3g} to {max(gains):.3g}" if f"{min(gains):.3g}" != f"{max(gains):.3g}" else ""
    return f"{text} ({median(gains):.3g}x{spread})"


def table(title, rows, selected):
    lines = [f"### {title}", "", "| Work | Client | Delay | Peer | rspd | Through rspd-link |", "|---" * 6 + "|"]
    for (metric, work, client, delay), columns in rows.items():
        if selected(metric, delay):
            baseline = columns.get("peer") or columns.get("rspd")
            cells = [cell(metric, columns.get(name), baseline) for name in COLOURS]
            unit = "" if metric in ("seconds", "trips", "bytes") else f" ({metric})"
            lines.append(f"| {work}{unit} | {client} | {delay} ms | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def tables(samples):
    rows = group(samples)
    return "\n".join(
        [
            f"Medians; in brackets, how many times better than the peer. With delay, {CABLE_RATE / 1e6:.0f} MB/s.\n",
            table("Round trips", rows, lambda metric, delay: metric == "trips" and not delay),
            table("Milliseconds", rows, lambda metric, _: metric == "seconds"),
            table("Bytes", rows, lambda metric, delay: metric == "bytes" and not delay),
            table("Other", rows, lambda metric, delay: metric not in ("trips", "seconds", "bytes") and not delay),
        ]
    )


def chart(samples, delay):
    """Times at one delay, as bars on a logarithmic scale."""
    rows = {
        f"{client}: {work}": {name: median(values) * 1000 for name, values in columns.items()}
        for (metric, work, client, at), columns in group(samples).items()
        if metric == "seconds" and at == delay and columns.get("peer") and client in PEERS
    }
    left, top, decade, bar, decades = 250, 62, 90, 12, 5
    height = top + len(rows) * 4 * bar + 20

    def text(x, y, words, anchor="start"):
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'

    def box(x, y, width, colour):
        return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{bar - 1}" fill="{colour}"/>'

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{height}" style="font:12px sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(
            10,
            20,
            f"Milliseconds over a link of {delay} ms and {CABLE_RATE / 1e6:.0f} MB/s (logarithmic; less is better)",
        ),
    ]
    for index, label in enumerate(["gdbserver or lldb-server", "rspd", "rspd and rspd-link"]):
        x = left + (0, 180, 260)[index]
        parts += [box(x, 32, bar, list(COLOURS.values())[index]), text(x + bar + 4, 42, label)]
    for power in range(decades + 1):
        x = left + power * decade
        parts += [
            f'<path d="M{x} {top - 6}V{height - 20}" stroke="#ddd"/>',
            text(x, height - 6, number(10**power), "middle"),
        ]
    for row, (label, times) in enumerate(rows.items()):
        y = top + row * 4 * bar
        parts.append(text(left - 8, y + 1.8 * bar, label, "end"))
        for line, (name, colour) in enumerate(COLOURS.items()):
            if name in times:
                width = max(1, math.log10(times[name]) * decade)
                parts.append(box(left, y + line * bar, width, colour))
                parts.append(text(left + width + 4, y + line * bar + 10, number(times[name])))
    return "\n".join([*parts, "</svg>\n"])
