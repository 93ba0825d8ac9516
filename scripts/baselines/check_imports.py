"""Fails if a circle of imports joins Rust files of different folders.

A file imports the module that a path names, and also the one that defines the item, if that is re-exported.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
Name = tuple[str, ...]
USE = re.compile(r"^\s*(pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)
PATH = re.compile(r"(?<![\w:$])(?<!\(in )[a-z_]\w*(?:::\w+)+")


def flatten(tree: str) -> list[str]:
    """The paths of `a::{b, c::{d, e}}`."""
    while group := re.search(r"([\w:]*)\{([^{}]*)\}", tree):
        paths = [group[1] + item.strip() for item in group[2].split(",") if item.strip()]
        tree = tree[: group.start()] + ",".join(paths) + tree[group.end() :]
    return [path.split(" as ")[0].strip().removesuffix("::self") for path in tree.split(",")]


class Crate:
    def __init__(self, source: Path) -> None:
        self.files: dict[Name, Path] = {}
        for file in sorted(source.rglob("*.rs")):
            name = file.relative_to(source).with_suffix("").parts
            self.files[name[:-1] if name[-1] in ("lib", "main", "mod") else name] = file
        self.reexports: dict[Name, Name] = {}
        paths = {module: self.read(module) for module in self.files}
        # The root only gathers names for the crate's users.
        self.imports = {
            module: {owner for path in paths[module] for owner in self.owners(path)} - {module, ()}
            for module in self.files
        }

    def absolute(self, module: Name, text: str) -> Name | None:
        """The path from the crate's root, unless it leads to another crate."""
        path = tuple(text.split("::"))
        if path[0] in ("crate", "self"):
            return (module if path[0] == "self" else ()) + path[1:]
        if ups := path.count("super"):
            return module[:-ups] + path[ups:]
        return module + path if (*module, path[0]) in self.files else None

    def read(self, module: Name) -> list[Name]:
        """The paths in a module's code, without its comments and unit tests. It also notes the re-exports."""
        code = re.sub(r"//.*", "", self.files[module].read_text(encoding="utf-8")).split("\nmod tests {")[0]
        paths = [self.absolute(module, text) for text in PATH.findall(USE.sub("", code))]
        for visibility, tree in USE.findall(code):
            for path in filter(None, (self.absolute(module, text) for text in flatten(tree))):
                paths.append(path)
                if visibility:
                    self.reexports[(*module, path[-1])] = path
        return list(filter(None, paths))

    def owners(self, path: Name) -> set[Name]:
        """The modules that a path leads through."""
        depth = max(depth for depth in range(len(path) + 1) if path[:depth] in self.files)
        origin = self.reexports.get(path[: depth + 1])
        if origin is None or origin == path[: depth + 1]:
            return {path[:depth]}
        return {path[:depth]} | self.owners(origin + path[depth + 1 :])

    def route(self, start: Name, goal: Name) -> list[Name] | None:
        """The shortest chain of imports from one module to another."""
        routes, seen = [[start]], {start}
        for route in routes:
            if route[-1] == goal:
                return route
            routes += [[*route, module] for module in sorted(self.imports[route[-1]] - seen)]
            seen |= self.imports[route[-1]]
        return None

    def circles(self) -> set[tuple[Name, ...]]:
        found = set()
        for module, imports in self.imports.items():
            for imported in imports:
                if self.files[module].parent != self.files[imported].parent and (route := self.route(imported, module)):
                    first = route.index(min(route))
                    found.add(tuple(route[first:] + route[:first]))
        return found


def main() -> int:
    count = 0
    for source in sorted(ROOT.glob("furnace-*/src")):
        crate = Crate(source)
        for circle in sorted(crate.circles(), key=lambda circle: (len(circle), circle)):
            count += 1
            print(
                f"{source.parent.name}:",
                " -> ".join(crate.files[name].relative_to(source).as_posix() for name in circle),
            )
    print(f"{count} circles of imports join files of different folders")
    return int(count > 0)


if __name__ == "__main__":
    sys.exit(main())
