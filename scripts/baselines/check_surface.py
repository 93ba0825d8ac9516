#!/usr/bin/env python3
"""Compares the public surface, as rustdoc shows it, with docs/surface.txt. With --update it rewrites that file.

Run `cargo doc --workspace --no-deps --features download,image,mpi,ndarray` first. A line that goes or changes breaks users, unless it only widens a bound.
"""

import argparse
import difflib
import html
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LISTING = ROOT / "docs/surface.txt"
PAGES = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "doc/furnace"


def text(markup: str) -> str:
    """The code on one line, without what depends on how rustdoc wraps it."""
    markup = re.sub(r'<summary class="hideme">.*?</summary>|<a href="#" class="tooltip".*?</a>', "", markup)
    code = " ".join(html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div"))).split())
    return re.sub(r"(?<=\() |,? (?=\))|,$", "", code)


def members(page: str) -> Iterator[str]:
    """The declaration, then each `impl` and the items of those that are not for a trait."""
    page, _, automatic = page.partition('<h2 id="synthetic-implementations"')
    declaration = re.search(r'<pre class="rust item-decl">(.*?)</pre>', page, re.DOTALL)
    if declaration:
        yield text(declaration[1])
    inherent, _, for_traits = page.partition('<h2 id="trait-implementations"')
    inherent = inherent.partition('<h2 id="deref-methods')[0]
    is_trait = bool(declaration and "pub trait " in text(declaration[1]))
    levels = "3" if is_trait else "34"
    yield from map(text, re.findall(rf'<h[{levels}] class="code-header">(.*?)</h[34]>', inherent, re.DOTALL))
    headings = map(text, re.findall(r'<h3 class="code-header">(.*?)</h3>', for_traits, re.DOTALL))
    yield from (line for line in headings if "StructuralPartialEq" not in line)
    automatic = automatic.partition('<h2 id="blanket-implementations"')[0]
    headings = map(text, re.findall(r'<h3 class="code-header">(.*?)</h3>', automatic, re.DOTALL))
    yield from (line for line in headings if re.search(r" !?(Send|Sync) for ", line))


def surface() -> list[str]:
    features = tomllib.loads((ROOT / "Cargo.toml").read_text(encoding="utf-8"))["features"]
    lines = {f"feature {name}" for name in features} | {f"default feature {name}" for name in features["default"]}
    prelude = (PAGES / "prelude/index.html").read_text(encoding="utf-8")
    names = re.findall(
        r'id="reexport\.(\w+)|<dt><a class="\w+" href="[^"]*" title="\w+ furnace::prelude::(\w+)', prelude
    )
    lines |= {f"prelude {reexported or inlined}" for reexported, inlined in names}
    for file in PAGES.rglob("*.*.html"):
        path = "::".join([*file.parent.relative_to(PAGES).parts, file.name.split(".")[1]])
        if not path.startswith("prelude::"):
            lines |= {f"{path}: {line}" for line in members(file.read_text(encoding="utf-8"))}
    return [line + "\n" for line in sorted(lines)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--update", action="store_true", help="rewrite the listing")
    options = parser.parse_args()
    if not PAGES.is_dir():
        sys.exit(__doc__)
    found = surface()
    if options.update:
        LISTING.write_text("".join(found), encoding="utf-8")
        return
    listed = LISTING.read_text(encoding="utf-8").splitlines(keepends=True)
    sys.stdout.writelines(difflib.unified_diff(listed, found, "docs/surface.txt", "now", n=0))
    if listed != found:
        sys.exit("the public surface has changed; if that is meant and breaks nobody, run this with --update")
    print(f"the public surface is as listed: {len(found)} lines")


if __name__ == "__main__":
    main()
