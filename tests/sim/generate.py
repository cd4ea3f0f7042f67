"""Writes the simulator's exported entry points from the toolkit's own headers.

The sources implement a call once, as DRIVER(name, needs) or RUNTIME(name, needs). Its signature, callback id,
per-thread variant and first version all come from the headers, so they cannot drift from the real ones.

Usage: generate.py CUDA_HOME OUTPUT_FOLDER
"""

import re
import sys
from pathlib import Path

HERE = Path(__file__).parent
CUDA_HOME, OUTPUT = map(Path, sys.argv[1:3])


def header(name):
    folders = [CUDA_HOME / "include", CUDA_HOME / "extras/CUPTI/include"]
    for folder in folders:
        if (folder / name).exists():
            return (folder / name).read_text()
    sys.exit(f"{name} is not under {CUDA_HOME}")


def sources(folder):
    return "".join(path.read_text() for path in sorted((HERE / folder).glob("*.c")))


STRUCTS = {
    name: [field.strip() for field in body.split(";") if field.strip() not in ("", "int dummy")]
    for body, name in re.findall(
        r"typedef struct \w+ \{(.*?)\} (\w+)_params;",
        header("generated_cuda_meta.h") + header("generated_cuda_runtime_api_meta.h"),
        re.S,
    )
}
DRIVER_IDS = re.findall(r"CUPTI_DRIVER_TRACE_CBID_(\w*cu\w+)\s*=", header("cupti_driver_cbid.h"))
RUNTIME_IDS = re.findall(r"CUPTI_RUNTIME_TRACE_CBID_(\w+_v\d+)\s*=", header("cupti_runtime_cbid.h"))
TYPEDEFS = header("cudaTypedefs.h")


def base_of(name):
    return re.sub(r"_v\d$", "", name)


def first_version(name):
    """The Nth version that cudaTypedefs.h lists for a call is the one that introduced its _vN."""
    versions = sorted({int(v) for v in re.findall(rf"\*PFN_{base_of(name)}_v(\d+)\)", TYPEDEFS)})
    ordinal = 1 if name == base_of(name) else int(name[-1])
    return versions[min(ordinal, len(versions)) - 1]


def driver_variants(name):
    return [name + suffix for suffix in ("", "_ptsz", "_ptds") if name + suffix in DRIVER_IDS]


def runtime_id(symbol):
    ids = [name for name in RUNTIME_IDS if re.fullmatch(rf"{symbol}_v\d{{4,}}", name)]
    return max(ids, key=lambda name: (bool(STRUCTS.get(name)), int(name.rsplit("_v")[-1])), default=None)


def signature(struct):
    return ", ".join(STRUCTS.get(struct) or ["void"])


def declaration(result, name, struct):
    kind = f"{struct}_params" if STRUCTS.get(struct) else "void"
    return f"typedef {kind} {name}_arguments;\n{result} sim_{name}(const {name}_arguments *p);\n"


def entry_point(layer, name, symbol, struct, needs):
    result = {"driver": "CUresult", "runtime": "cudaError_t"}[layer]
    fields = STRUCTS.get(struct, [])
    names = [re.search(r"\w+$", field)[0] for field in fields]
    fill = f"{name}_arguments sim_arguments = {{{', '.join(names)}}};" if fields else ""
    arguments = "&sim_arguments" if fields else "NULL"
    has_output = fields and "*" in fields[0] and not re.match(r"const |void \*\w", fields[0])
    body = f"sim_{name}({arguments})"
    if has_output and "NULLABLE" not in needs:
        invalid = "CUDA_ERROR_INVALID_VALUE" if layer == "driver" else "cudaErrorInvalidValue"
        body = f"{names[0]} ? {body} : {invalid}"
    kernel = next((field for field in names if field in ("f", "func") and "Launch" in name), "NULL")
    return f"""
EXPORT {result} export_{symbol}({signature(struct)}) __asm__("{symbol}");
{result} export_{symbol}({signature(struct)})
{{
    {fill}
    struct call sim_call = {{.name = "{symbol}", .base = "{base_of(name)}", .needs = {needs},
        .id = CUPTI_{layer.upper()}_TRACE_CBID_{symbol if layer == "driver" else runtime_id(symbol)},
        .per_thread = {int(symbol != name)}, .arguments = {arguments}, .kernel = {kernel}}};
    {result} sim_result = {layer}_enter(&sim_call);
    if (!sim_result)
        sim_result = {body};
    return {layer}_leave(&sim_call, sim_result);
}}
"""


def error_names(function, text, pattern):
    names = {int(value): name for name, value in re.findall(rf"^\s*({pattern})\s*=\s*(\d+)", text, re.M)}
    cases = "".join(f'case {value}: return "{name}";\n' for value, name in names.items())
    return f"const char *{function}(int code)\n{{\nswitch (code) {{\n{cases}}}\nreturn NULL;\n}}\n"


def write_driver():
    declarations, code, table = "", '#include "driver/driver.h"\n', ""
    for name, needs in re.findall(r"^DRIVER\((\w+), ([^)]+)\)", sources("driver"), re.M):
        if name not in DRIVER_IDS:
            continue
        declarations += declaration("CUresult", name, name)
        version, variants = first_version(name), driver_variants(name)
        guard = f"#if SIM_VERSION >= {version}\n"
        code += guard + "".join(entry_point("driver", name, s, name, needs) for s in variants) + "#endif\n"
        addresses = f"(void *)export_{variants[0]}, (void *)export_{variants[-1]}"
        table += f'{guard}{{"{base_of(name)}", {version}, {addresses}}},\n#endif\n'
    code += f"const struct entry_point entry_points[] = {{\n{table}{{0}}}};\n"
    code += "const int driver_version = SIM_VERSION;\n"
    code += error_names("driver_error_name", header("cuda.h"), r"CUDA_SUCCESS|CUDA_ERROR_\w+")
    (OUTPUT / "driver_calls.h").write_text(declarations)
    (OUTPUT / "driver_calls.c").write_text(code)


def write_runtime():
    text = sources("runtime")
    declarations, code = "", '#include "runtime/runtime.h"\n'
    for name, needs in dict(re.findall(r"^RUNTIME\((\w+), ([^)]+)\)", text, re.M)).items():
        if struct := runtime_id(name):
            declarations += declaration("cudaError_t", name, struct)
            for symbol in filter(runtime_id, (name, name + "_ptsz", name + "_ptds")):
                code += entry_point("runtime", name, symbol, struct, needs)
    used = sorted(set(re.findall(r"\bCU\((\w+)", text)) & set(DRIVER_IDS))
    members = "".join(f"CUresult (*call_{name})({signature(name)});\n" for name in used)
    declarations += f"struct driver_table {{\n{members}}};\n"
    code += "const struct driver_import driver_imports[] = {\n"
    for name in used:
        version = max(first_version(name), 7000 if len(driver_variants(name)) > 1 else 0)
        code += f'{{"{base_of(name)}", {version}, offsetof(struct driver_table, call_{name})}},\n'
    code += "{0}};\n" + error_names(
        "runtime_error_name", header("driver_types.h"), r"cudaSuccess|cudaError\w+"
    )
    (OUTPUT / "runtime_calls.h").write_text(declarations)
    (OUTPUT / "runtime_calls.c").write_text(code)


def write_cupti():
    code = '#include "cupti/names.h"\n'
    for layer, ids in (("driver", DRIVER_IDS), ("runtime", RUNTIME_IDS)):
        prefix = f"CUPTI_{layer.upper()}_TRACE_CBID"
        rows = "".join(f'[{prefix}_{name}] = "{name}",\n' for name in ids)
        code += f"const char *const {layer}_callback_names[{prefix}_SIZE] = {{\n{rows}}};\n"
    code += error_names("cupti_error_name", header("cupti_result.h"), r"CUPTI_SUCCESS|CUPTI_ERROR_\w+")
    (OUTPUT / "cupti_names.c").write_text(code)


OUTPUT.mkdir(parents=True, exist_ok=True)
write_driver()
write_runtime()
write_cupti()
