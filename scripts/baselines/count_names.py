#!/usr/bin/env python3
"""Counts the names of PyTorch that Furnace has, and lists the others. Run it with a Python that has torch.

With --update it writes the result to the end of docs/names.md. A name counts if docs/surface.txt has it, whatever its capitals and
underscores, or if OTHERWISE says how it is spelled here.
"""

import argparse
import inspect
import re
import textwrap
from pathlib import Path
from types import ModuleType

import torch

ROOT = Path(__file__).resolve().parents[2]
PAGE, HEADING = ROOT / "docs/names.md", "## What is missing"
# These are operators, or have the name after the colon.
OTHERWISE = """
    add:add sub:sub mul:mul div:div neg:neg bitwise_and:bitand bitwise_or:bitor bitwise_xor:bitxor bitwise_not:not equal:eq
    absolute:abs arccos:acos arccosh:acosh arcsin:asin arcsinh:asinh arctan:atan arctan2:atan2 arctanh:atanh clip:clamp concat:cat
    concatenate:cat divide:div true_divide:div multiply:mul subtract:sub negative:neg fix:trunc greater:gt greater_equal:ge less:lt
    less_equal:le not_equal:ne moveaxis:movedim swapaxes:transpose swapdims:transpose ger:outer mm:matmul mv:matmul inverse:inv
    pinverse:pinv amax:amax_dim amin:amin_dim broadcast_to:expand argwhere:nonzero trapz:trapezoid vector_norm:norm_with
    as_tensor:tensor asarray:tensor is_grad_enabled:grad promote_types:promote get_default_dtype:default_dtype
    set_default_dtype:with_default_dtype set_default_device:with_default_device get_default_device:default_device
    get_num_threads:num_threads Softmax2d:Softmax UpsamplingNearest2d:Upsample UpsamplingBilinear2d:Upsample
    BCELoss:binary_cross_entropy BCEWithLogitsLoss:binary_cross_entropy_with_logits CrossEntropyLoss:cross_entropy KLDivLoss:kl_div
    igamma:gammainc igammac:gammaincc from_numpy:from_ndarray ModuleList:Tree ModuleDict:Tree ParameterList:Tree ParameterDict:Tree Parameter:Tree
"""
# Sparse and quantised tensors, and what controls Python or PyTorch's own machinery.
NOT_COUNTED = re.compile(
    r"sparse|quantiz|^sym_|_copy$|^(set|get|is|use|are|init|import)_|^Lazy|Base$|^Uninit|^Container$|cudnn|mkldnn|fbgemm|^(hspmm|"
    r"parse_.*|merge_type.*|unify_type_list|wait|thread_safe_generator|unsafe_.*|"
    r"sspaddmm|smm|typename|compiled_with_cxx11_abi|prepare_multiprocessing_environment|classproperty|from_file|frombuffer)$"
)


def plain(name: str) -> str:
    return name.replace("_", "").lower()


def our_names() -> set[str]:
    """The public functions, types, variants and operator traits."""
    surface = (ROOT / "docs/surface.txt").read_text()
    found = re.findall(r"\b(?:fn|struct|enum|trait|impl(?:<R>)?) (\w+)|^nn::Activation: (\w+)", surface, re.MULTILINE)
    return {plain(name) for names in found for name in names if name}


def their_names(module: ModuleType) -> list[str]:
    """The documented functions, or for torch.nn the layers."""
    names = []
    for name, item in vars(module).items():
        is_layer = inspect.isclass(item) and issubclass(item, torch.nn.Module)
        is_wanted = is_layer if module is torch.nn else inspect.isroutine(item) and bool(item.__doc__)
        is_counted = name == "index_copy" or not NOT_COUNTED.search(name)
        if is_wanted and is_counted and not name.startswith("_") and not name.endswith("_"):
            names.append(name)
    return sorted(names)


def section() -> str:
    ours, spelled = our_names(), dict(pair.split(":") for pair in OTHERWISE.split())
    table, lists = ["| Module | Names | In Furnace | Missing |", "|---|--:|--:|--:|"], []
    for module in (torch, torch.nn, torch.linalg, torch.fft):
        names = their_names(module)
        missing = [name for name in names if plain(spelled.get(name, name)) not in ours]
        table.append(f"| `{module.__name__}` | {len(names)} | {len(names) - len(missing)} | {len(missing)} |")
        lists.append(textwrap.fill(f"**`{module.__name__}`**: {', '.join(missing)}.", 130))
    introduction = (
        f"`scripts/baselines/count_names.py` counts the documented functions and the layers of PyTorch {torch.__version__.split('+')[0]}. A loss"
        " or an activation counts as\npresent if it is a method, and options are not compared. It leaves out in-place forms, sparse and quantised tensors, lazy"
        " layers, and PyTorch's own switches."
    )
    return "\n\n".join([HEADING, introduction, "\n".join(table), *lists]) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--update", action="store_true", help="rewrite the section of docs/names.md")
    options = parser.parse_args()
    if options.update:
        PAGE.write_text(PAGE.read_text().split(HEADING)[0].rstrip() + "\n\n" + section())
    else:
        print(section())
