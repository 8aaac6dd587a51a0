"""Whole steps, run on five stacks: their times, their cost, and how closely the composed times follow."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from tables import table

from pfm_sim import Machine, System
from pfm_sim.llm.step import run_step
from pfm_spec.dtypes import DType
from pfm_sw.dispatch.gpus import GPUS
from pfm_sw.kernels.elements import convert
from pfm_sw.kernels.recurrence import StateForm
from pfm_sw.models import load_model
from pfm_sw.models.config import from_config
from pfm_sw.runtime import RecurrentState

SYSTEMS = ("npu", "psm", "pum", "pfm-paper", "pfm")
# The published dimensions of DeepSeek-V2-Lite, for a model with latent attention.
LATENT = {
    "model_type": "deepseek_v2", "hidden_size": 2048, "intermediate_size": 10944, "num_hidden_layers": 27,
    "num_attention_heads": 16, "vocab_size": 102400, "q_lora_rank": None, "kv_lora_rank": 512,
    "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128, "n_routed_experts": 64,
    "num_experts_per_tok": 6, "n_shared_experts": 2, "moe_intermediate_size": 1408,
    "first_k_dense_replace": 1,
}  # fmt: skip


def command(*arguments):
    """Its JSON, CPU-seconds, seconds on the clock, and peak memory in GB."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "pfm_sim", *map(str, arguments), "--json"], stdout=-1)
    output, (_, status, used) = process.stdout.read(), os.wait4(process.pid, 0)
    assert status == 0
    return (
        json.loads(output),
        used.ru_utime + used.ru_stime,
        time.perf_counter() - began,
        used.ru_maxrss / 1e6,
    )


def last_layers(model, count, vocabulary_share=1 / 16):
    return replace(model, layers=model.layers[-count:], vocabulary=round(model.vocabulary * vocabulary_share))


@table
def llama():
    yield (
        "NPU",
        "system",
        "step, ms",
        "speed-up",
        "launches",
        "NPU",
        "PIM",
        "sums and softmax",
        "composed",
        "CPU-seconds",
    )
    System().engine.use_variants()  # so that no step pays for compiling them
    for npu in ("ideal", "a100"):
        steps = run_step("llama3-8b", systems="npu,pfm", npu=npu).systems
        for name, step in steps.items():
            parts = (f"{1e3 * step.where[part]:.2f}" for part in ("launch", "npu", "pim", "vector"))
            speedup = f"{steps['npu'].seconds / step.seconds:.2f}"
            yield (
                f"`{npu}`",
                f"`{name}`",
                f"{1e3 * step.seconds:.2f}",
                speedup,
                *parts,
                f"{1e3 * step.composed_seconds:.2f}",
                f"{step.cpu_seconds:.0f}",
            )


def random_cases(count, seed):
    """Real layers, but few enough that the NPU alone reads under about a gigabyte."""
    rng = np.random.default_rng(seed)
    models = [
        load_model("gpt2"),
        last_layers(load_model("llama3-8b"), 2),
        last_layers(load_model("deepseek-moe-16b"), 1),
        last_layers(from_config(LATENT, "deepseek-v2-lite"), 1),
    ]
    for _ in range(count):
        model, batch = models[rng.integers(len(models))], round(2 ** rng.uniform(0, 8))
        token_bytes = 2 * len(model.layers) * model.attention.cached_elements
        longest = min(model.positions or 8192, 4e8 / token_bytes / batch)
        yield model, batch, round(2 ** rng.uniform(5, np.log2(longest))), str(rng.choice(SYSTEMS))


@table
def composed(seed="0"):
    errors = []
    for model, batch, context, system in random_cases(20, int(seed)):
        step = run_step(model, batch=batch, context=context, systems=system).systems[system]
        errors.append(step.composed_seconds / step.seconds - 1)
        print(f"{model.name}, batch {batch}, context {context}, {system}: {errors[-1]:+.1%}", file=sys.stderr)
    yield "cases", "mean error", "shortest", "longest"
    yield len(errors), f"{np.abs(errors).mean():.1%}", f"{min(errors):+.1%}", f"{max(errors):+.1%}"


@table
def speed(routing):
    """``routing`` is a folder of measured traces for DeepSeekMoE, a layer each."""
    yield "command", "CPU-seconds", "on the clock", "peak GB"
    layers = sorted(Path(routing).glob("*layer*.txt"))
    for shown, more in (
        ("step llama3-8b --systems pfm", ()),
        ("step llama3-8b --systems pfm --context 10240", ()),
        ("step deepseek-moe-16b --systems pfm --batch 64", ("--routing", *layers)),
    ):
        command(
            "llm", *shown.split()[1:4], "--output-len", 2, *shown.split()[4:6] * ("--batch" in shown), *more
        )
        _, cpu, clock, memory = command(*shown.split(), *more)
        yield f"`pfm {shown}`", f"{cpu:.0f}", f"{clock:.0f}", f"{memory:.1f}"


@table
def generation(types="float16,mxfp4"):
    """Needs the torch extra. PyTorch computes in float32, on weights that were rounded to the same type."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name, prompt = "HuggingFaceTB/SmolLM2-135M-Instruct", "The three primary colours of light are"
    ids = AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt")
    yield "`--on pim --dtype`", "PyTorch's tokens", "ms a token", "CPU-seconds"
    for dtype in types.split(","):
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).requires_grad_(False)
        for matrix in (each for each in model.parameters() if each.ndim == 2):
            matrix.copy_(torch.from_numpy(convert(matrix.numpy(), DType.parse(dtype)).astype(np.float32)))
        expected = model.generate(**ids, max_new_tokens=16, do_sample=False)[
            0, ids.input_ids.shape[1] :
        ].tolist()
        result, cpu, *_ = command(
            "generate", name, "--prompt", prompt, "--tokens", 16, "--on", "pim", "--dtype", dtype
        )
        same = sum(ours == theirs for ours, theirs in zip(result["token_ids"], expected, strict=False))
        yield (
            f"`{dtype}`",
            f"{same} of {len(expected)}",
            f"{1e3 * np.mean(result['step_seconds'][1:]):.3f}",
            f"{cpu:.0f}",
        )


@table(exact=True)
def states():
    layers = {
        "Qwen3.5-35B-A3B": StateForm(32, 128, 128, delta_rule=True),
        "Nemotron-3-Nano": StateForm(64, 128, 64),
    }
    yield "a layer of", "sequences", "NPU, us", "PIM, us", "speed-up"
    for (name, form), sequences in product(layers.items(), (1, 32)):
        times = []
        for device in ("npu", "pim"):
            with Machine(values=False) as machine:
                state = RecurrentState.of(machine, sequences, replace(form, for_pim=device == "pim"))
                times.append(1e6 * machine.launch("recur", state, *state.blanks(), device=device).seconds)
        yield name, sequences, *(f"{each:.1f}" for each in times), f"{times[0] / times[1]:.2f}"


@table
def gains():
    """Runs of one of LLaMA3-8B's layers and its share of the head, at batch 1 and context 1,024."""
    model, npus = last_layers(load_model("llama3-8b"), 1, 1 / 32), ("a100", *GPUS)
    cases = {f"`{dtype}`": {"dtype": dtype} for dtype in ("float16", "float8_e4m3", "mxfp4")}
    cases |= {f"`float16`, a draft of {draft}": {"draft": draft} for draft in (1, 3, 7)}

    def cell(**options):
        npu, pfm = (1e6 * each.seconds for each in run_step(model, **options).systems.values())
        return f"{npu / pfm:.2f} ({npu:.0f} / {pfm:.0f})"

    yield "speed-up (`npu` / `pfm`, us)", *(f"`{npu}`" for npu in npus)
    for name, options in cases.items():
        yield name, *(cell(npu=npu, **options) for npu in npus)


@table
def launches():
    """Python's time in a launch: all of the thread's, less that inside the compiled loop."""
    system, in_loop = System(), [0.0]
    advance = system.engine.advance

    def timed(until):
        began, reasons = time.thread_time(), advance(until)
        in_loop[0] += time.thread_time() - began
        return reasons

    def python_ms(tensor, device, repeats):
        in_loop[0], began = 0.0, time.thread_time()
        for _ in range(repeats):
            system.launch("gemv", tensor, np.ones(tensor.columns, np.float16), device=device)
        return f"{(time.thread_time() - began - in_loop[0]) / repeats * 1e3:.2f}"

    system.engine.advance = timed
    yield "float16 GEMV", "first launch, ms", "repeated", "at another address"
    for shape, device in (
        ((256, 256), "pim"),
        ((256, 1024), "pim"),
        ((4096, 4096), "pim"),
        ((256, 1024), "npu"),
    ):
        first, second = (system.malloc(shape, "float16") for _ in range(2))
        for tensor in (first, second):
            tensor.read()
        cells = python_ms(first, device, 1), python_ms(first, device, 30), python_ms(second, device, 1)
        if shape != (256, 256):  # which only loads the planner's compiled code
            yield f"{shape[0]}x{shape[1]} on the {device.upper()} side", *cells
