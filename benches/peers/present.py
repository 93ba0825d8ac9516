"""A table of {name: {peer: seconds}} as plain text, as Markdown and as an SVG chart."""

import math
import statistics
from html import escape


def rival(row):
    """The fastest peer, or None."""
    return min((peer for peer in row if not peer.startswith("furnace")), key=row.get, default=None)


def lead(row):
    """How many times faster Furnace's best mode is than the fastest peer; None without a peer."""
    ours = min(seconds for peer, seconds in row.items() if peer.startswith("furnace"))
    return row[rival(row)] / ours if rival(row) else None


def columns(table):
    return list(dict.fromkeys(peer for row in table.values() for peer in row))


def losses_to_eager(table):
    """A sentence that names each result in which compiling costs a tenth or more."""
    names = [
        name for name, row in table.items() if row.get("furnace-compiled", 0) > 1.1 * row.get("furnace-eager", math.inf)
    ]
    return f" Compiled is slower than eager on {', '.join(names)}." if names else ""


def overall(table):
    leads = [ratio for ratio in map(lead, table.values()) if ratio]
    if not leads:
        return "No peer was timed."
    return (
        f"Lead over the fastest peer: geometric mean {statistics.geometric_mean(leads):.2f}x, least {min(leads):.2f}x. "
        f"Furnace is slower on {sum(ratio < 1 for ratio in leads)} of {len(leads)}.{losses_to_eager(table)}"
    )


def text(table):
    peers = columns(table)
    lines = [("microseconds", [*peers, "lead"])]
    for name, row in table.items():
        cells = [f"{row[peer] * 1e6:.3f}" if peer in row else "" for peer in peers]
        lines.append((name, [*cells, f"{lead(row):.2f}x" if lead(row) else ""]))
    aligned = [f"{name:28}" + "".join(f"{cell:>18}" for cell in cells) for name, cells in lines]
    return "\n".join([*aligned, overall(table)])


def three_digits(value):
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def markdown(table):
    """Each row has one unit, and its best time in bold."""
    peers = columns(table)
    lines = [["", *peers, "Furnace's lead"], ["---", *["--:"] * (len(peers) + 1)]]
    for name, row in table.items():
        best = min(row.values())
        unit, scale = ("ms", 1e3) if best >= 1e-3 else ("µs", 1e6) if best >= 1e-6 else ("ns", 1e9)
        times = {peer: f"{three_digits(seconds * scale)} {unit}" for peer, seconds in row.items()}
        cells = [f"**{times[peer]}**" if row.get(peer) == best else times.get(peer, "") for peer in peers]
        ratio = lead(row)
        lines.append([name, *cells, f"{ratio:.2f}×{' (slower)' if ratio < 1 else ''}" if ratio else ""])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{overall(table)}\n"


# The chart has its own background, since a page's theme need not be the system's.
STYLE = """
text { font: 13px sans-serif; fill: #1f2328 } .page { fill: #fff } .grid { stroke: #d8dee4 } .level { stroke: #1f2328 }
.faster { fill: #0969da } .slower { fill: #bc4c00 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .grid { stroke: #30363d } .level { stroke: #e6edf3 }
  .faster { fill: #58a6ff } .slower { fill: #f0883e }
}
"""


def chart(table):
    """Bars from 1× on a logarithmic scale, so that half the speed is as long a bar as twice the speed."""
    rows = {name: row for name, row in table.items() if rival(row)}
    doublings = [math.log2(lead(row)) for row in rows.values()]
    low, high = math.floor(min([-1, *doublings])), math.ceil(max([1, *doublings]))
    left, top, pitch = 32 + 8 * max(map(len, rows), default=0), 44, 26
    right, bottom = left + 420, top + pitch * len(rows)
    width, height = right + 270, bottom + 34

    def x(doubling):
        return round(left + (right - left) * (doubling - low) / (high - low), 1)

    def label(across, down, words, attributes=""):
        return f'<text x="{across}" y="{down}" {attributes}>{escape(words)}</text>'

    title = "Furnace's speed over that of the fastest peer (logarithmic scale)"
    shapes = [f'<rect class="page" width="{width}" height="{height}" rx="6"/>']
    shapes.append(label(16, 26, title, 'style="font-weight: bold"'))
    for tick in range(low, high + 1):
        kind = "grid" if tick else "level"
        shapes.append(f'<line class="{kind}" x1="{x(tick)}" x2="{x(tick)}" y1="{top}" y2="{bottom}"/>')
        shapes.append(
            label(x(tick), bottom + 18, f"{2**tick}×" if tick >= 0 else f"1/{2**-tick}×", 'text-anchor="middle"')
        )
    for place, ((name, row), doubling) in enumerate(zip(rows.items(), doublings, strict=True)):
        y, kind = top + pitch * place, "slower" if doubling < 0 else "faster"
        start, end = sorted([x(0), x(doubling)])
        shapes.append(label(left - 12, y + 17, name, 'text-anchor="end"'))
        shapes.append(f'<rect class="{kind}" x="{start}" y="{y + 5}" width="{end - start:.1f}" height="16"/>')
        shapes.append(label(right + 14, y + 17, f"{lead(row):.2f}×, {kind} than {rival(row)}", f'class="{kind}"'))
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    head = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">', f"<title>{title}</title>"]
    return "\n".join([*head, f"<style>{STYLE}</style>", *shapes, "</svg>\n"])
