import json
import re
import shutil
import subprocess
from dataclasses import asdict

import numpy as np
import pytest
from safetensors.numpy import save_file

from fairness import LOG_HEADER, Row, Thresholds, format_rows
from fairness.log import GROUP_LOG_HEADER

QUIET_BROWSER = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def write_run(
    folder,
    *,
    seed=0,
    changes=None,
    skill=0.8,
    noise=0.1,
    clients=("a", "b", "c", "d"),
    tasks=2,
    rounds_per_task=4,
    total=50,
    state="finished",
    samples=False,
    events=None,
    log=None,
):
    """A made-up run folder of format 1. With `noise` 0 it behaves like a frozen model.

    A `log`, which is a list of lines without the header, takes the place of the made-up one.
    """
    given_log = log
    config = {
        "seed": seed,
        "output": str(folder),
        "control": None,
        "data": {"name": "digits"},
        "model": {"name": "mlp"},
        "method": {"name": "fedcil", "local_steps": 50},
        "strategy": {"name": "random"},
        "engine": {"name": "local"},
        "scenario": {"kind": "class", "clients": len(clients), "clients_per_round": 2},
        "fairness": asdict(Thresholds()),
    }
    for key, value in (changes or {}).items():
        section, _, option = key.rpartition(".")
        (config[section] if section else config)[option] = value
    random = np.random.default_rng([seed, round(1000 * skill), round(1000 * noise)])
    levels = skill + random.uniform(-0.1, 0.1, (len(clients), 2 * tasks))
    log, records = LOG_HEADER, ""
    for number in range(1, tasks * rounds_per_task + 1):
        task = (number - 1) // rounds_per_task + 1
        picked = [
            clients[at] for at in random.permutation(len(clients))[: max(2, len(clients) // 2)]
        ]
        accuracy = np.clip(levels + random.normal(0, noise, (len(clients), 1)), 0, 1)
        log += format_rows(
            Row(
                number,
                name,
                task,
                name in picked,
                f"{label}",
                int(total * accuracy[at, label]),
                total,
            )
            for at, name in enumerate(clients)
            for label in range(2 * task)
        )
        record = {
            "round": number,
            "task": task,
            "picks": [{"client": name, "reason": f"drawn in round {number}"} for name in picked],
            "failures": [],
            "bytes_up": 1000,
            "bytes_down": 3000,
            "seconds": {"total": 0.5},
        } | (events or {}).get(number, {})
        records += json.dumps(record) + "\n"
    if given_log:
        header = GROUP_LOG_HEADER if given_log[0].count(",") == 7 else LOG_HEADER
        log = header + "".join(f"{line}\n" for line in given_log)
    status = {
        "state": state,
        "round": number,
        "rounds": number if state == "finished" else number + 5,
        "error": "out of memory" if state == "failed" else None,
        "log_bytes": len(log.encode()),
        "rounds_bytes": len(records),
    }
    overrides = [f"{key}={value}" for key, value in (changes or {}).items()]
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(
        json.dumps({"format": 1, "overrides": overrides, "config": config})
    )
    (folder / "status.json").write_text(json.dumps(status))
    # Each file ends in a torn, uncommitted tail, as after a kill.
    (folder / "evaluations.csv").write_bytes(f"{log}999,a,".encode())
    (folder / "rounds.jsonl").write_bytes(f'{records}{{"round'.encode())
    if samples:
        (folder / "samples").mkdir()
        images = random.integers(0, 256, (6, 1, 8, 8), dtype=np.uint8)
        save_file({clients[0]: images}, folder / "samples" / "task-1.safetensors")
    return folder


@pytest.fixture(scope="session")
def make_run():
    return write_run


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)


@pytest.fixture
def open_report(browser):
    """Opens a folder's report. The test fails if the page errs, or asks for anything but itself."""
    problems, pages = [], []

    def open_(folder, fragment="", width=1280):
        address = (folder / "report.html").as_uri()
        page = browser.new_page(viewport={"width": width, "height": 720})
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda r: r.url.startswith(("data:", address)) or problems.append(r.url))
        page.goto(address + fragment)
        page.wait_for_selector("[data-shown]")
        pages.append(page)
        return page

    yield open_
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def compile_tables(tmp_path):
    """Sets all of a report's tables in the narrowest column of a paper, where each must fit."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not on PATH")

    def compile_(folder):
        tables = sorted((folder / "report-tables").glob("*.tex"))
        body = "".join(
            f"{file.read_text('utf-8')}\\ref{{tab:{file.stem}}}\\clearpage" for file in tables
        )
        (tmp_path / "paper.tex").write_text(
            r"\documentclass{article}\usepackage{booktabs}\textwidth=219pt\textheight=640pt\sloppy"
            rf"\begin{{document}}{body}\end{{document}}",
            "utf-8",
        )
        for _ in range(2):
            command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"]
            done = subprocess.run(
                command, cwd=tmp_path, input="", capture_output=True, text=True, errors="replace"
            )
            assert done.returncode == 0, done.stdout[-1000:]
        faults = "Overfull.*|Float too large.*|undefined.*|multiply defined"
        assert not re.findall(faults, done.stdout)
        assert not re.search("adjustbox|resizebox|scalebox", body)
        return [file.stem for file in tables]

    return compile_
