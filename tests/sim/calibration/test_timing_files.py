"""Logs and tables as people have them give the timings of clean ones, or a clear refusal."""

import json
from pathlib import Path

import pytest

import hlosim
from hlosim.sim.calibration import calibrate
from hlosim.sim.calibration.nccl_logs import read_nccl
from hlosim.sim.calibration.samples import TimedCollective
from hlosim.sim.calibration.tables import read_csv
from support import FAULTS

CLEAN_LOG = (FAULTS / "smaller_memory.log").read_text()


def log(text, devices=None, name="all_reduce.log"):
    return read_nccl(text, Path(name), None, devices)


def table(text):
    return read_csv(text, Path("t.csv"))


@pytest.mark.parametrize(
    ("name", "count", "first", "note"),
    [
        ("labelled.log", 10, ("all-gather", 2**24, 104.9e-6, (2, 8)), None),
        ("debug_in_row.log", 10, ("all-reduce", 2**23, 56.9e-6, (1, 8)), "on line 17"),
        ("cmdline_all_reduce.log", 11, ("all-reduce", 1024, 35e-6, (2, 8)), None),
        ("cut_all_reduce.log", 10, ("all-reduce", 1024, 35e-6, (2, 8)), "on line 34"),
    ],
)
def test_untidy_logs(name, count, first, note):
    found = log((FAULTS / name).read_text(), name=name)
    sample = found.samples[0]
    assert len(found.samples) == count
    assert (sample.kind, sample.size_bytes, round(sample.seconds, 12), sample.size) == first
    assert note in found.notes[0] if note else not found.notes


@pytest.mark.parametrize(
    "prefix", ["0: ", "[1,0]<stdout>:", "node07: ", "[2025-01-05 10:00:{n:02}] ", "[rank0]: "]
)
def test_a_launcher_s_prefix_changes_nothing(prefix):
    lines = [prefix.format(n=n) + line for n, line in enumerate(CLEAN_LOG.split("\n"))]
    assert log("\n".join(lines)) == log(CLEAN_LOG)


def test_a_shortened_list_of_ranks_needs_the_true_size():
    text = (FAULTS / "shortened.log").read_text()
    without_its_end = "\n".join(line for line in text.split("\n") if "node03" not in line)
    for each in (text, without_its_end):
        assert {sample.size for sample in log(each, devices=32).samples} == {None}
    for each, devices in [(text, None), (text, 16), (without_its_end, None)]:
        with pytest.raises(hlosim.HlosimError, match="of its ranks"):
            log(each, devices)
    fitted = calibrate([FAULTS / "shortened.log"], "h100:4x8", None)
    assert fitted.errors["network"].before[0] < 0.3


def test_alltoallv_is_not_alltoall():
    assert log(CLEAN_LOG.replace("all_reduce", "alltoall")).samples[0].kind == "all-to-all"
    with pytest.raises(hlosim.HlosimError, match="`alltoallv`"):
        log(CLEAN_LOG.replace("all_reduce", "alltoallv"))
    with pytest.raises(hlosim.HlosimError, match="`alltoallv`"):
        table("collective,size_bytes,seconds\nalltoallv,8,1")


@pytest.mark.parametrize(
    ("model", "warns"),
    [("A100-PCIE-40GB", True), ("A100-SXM4-80GB", False), ("H100 PCIe", True), ("L40S", True)],
)
def test_a_gpu_that_is_not_the_preset_s(tmp_path, model, warns):
    (tmp_path / "a.log").write_text(CLEAN_LOG.replace("A100-SXM4-40GB", model))
    assumptions = calibrate([tmp_path / "a.log"], None, None).assumptions
    assert any(f"NVIDIA {model}" in each for each in assumptions) == warns


@pytest.mark.parametrize(
    ("model", "preset"),
    [
        ("NVIDIA A100-SXM4-40GB", "a100-40gb"),
        ("NVIDIA A100-SXM4-80GB", "a100"),
        ("NVIDIA B300 SXM6 AC", "b300"),
        ("NVIDIA GB300", "gb300"),
        ("AMD Instinct MI355X", "mi355x"),
    ],
)
def test_a_log_s_gpu_chooses_the_preset(tmp_path, model, preset):
    (tmp_path / "a.log").write_text(CLEAN_LOG.replace("NVIDIA A100-SXM4-40GB", model))
    assumptions = " ".join(calibrate([tmp_path / "a.log"], None, None).assumptions)
    assert f"starts from {preset}." in assumptions
    assert "the log's GPU" not in assumptions


def test_a_wide_all_to_all_is_explained_by_its_time_for_each_peer(cli):
    wide = str(FAULTS / "wide_all_to_all.csv")
    fitted = json.loads(
        cli("calibrate", wide, "--hardware", "a100", "--json", "--out", "a.yaml").out
    )
    assert "network.message_time" in fitted["figures"]
    assert hlosim.collective_seconds("a.yaml:400x4", "all-to-all", 3e7) == pytest.approx(0.04, 0.02)


def test_a_fit_that_is_far_off_and_explains_nothing_says_both(tmp_path):
    rows = "".join(f"all-reduce,1024,{3**n},8\n" for n in range(5))
    (tmp_path / "t.csv").write_text(f"collective,size_bytes,seconds,gpus\n{rows}")
    warning = calibrate([tmp_path / "t.csv"], "h100", None).assumptions[-1]
    assert "times off the preset" in warning and "does not explain" in warning


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"collective,size_bytes,seconds,gpus,{hosts}\nall_reduce,4096,0.25,8,2"
            for hosts in ("nodes", "hosts", "host", "n_nodes", "nnodes", "Num Hosts", "node_count")
        ),
        "collective,Size (MB),avg_time_usec,# GPUs,# Nodes\npsum,0.004096,250000,8,2",
        "# collective,size_bytes,seconds,gpus,nodes\nall_reduce,4096,0.25,8,2",
        "| op | size | seconds | gpus | nodes |\n|---|---:|---|---|---|\n| AllReduce | 4096 | 0.25 | 8 | 2 |",
        "Op,Size (KiB),Time (ms),world_size,gpus_per_node\nAllReduce,4,250,8,4",
        "collective;size_bytes;seconds;num_gpu;nodes\nall_reduce;4.096;0,25;8;2",
        'Times in seconds\n\ncollective,bytes,time,n_gpus,nodes\n,,\nall_reduce,"4,096",250 ms,8.0,2',
        "collective\tsize_bytes\tseconds\tgpus\tnodes\tflag\nall_reduce\t4096\t2,5E-01\t8\t2\tFALSE",
    ],
)
def test_spellings_of_one_table(text):
    found = table(text)
    assert (found.samples, found.notes) == ([TimedCollective("all-reduce", 4096, 0.25, (2, 4))], [])


def test_tables_of_the_faults():
    hosts, flagged, spreadsheet = (
        table((FAULTS / f"{name}.csv").read_text()) for name in ("hosts", "flag0", "spreadsheet")
    )
    assert {each.size for each in hosts.samples} == {(2, 4)}
    assert len(flagged.samples) == 10
    assert spreadsheet.samples == flagged.samples


def test_what_was_not_used_is_named():
    found = table('m,n,k,seconds,host,note,flag\n1,1,1,1,a,"two\nlines",\n1,1,1,1,a,,noisy')
    assert len(found.samples) == 1
    assert "`host`, `note`" in found.notes[0] and "on line 4" in found.notes[1]
    assert "`nodes`" in table("collective,size_bytes,seconds,nodes\nall_reduce,8,1,2").notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param((FAULTS / "quote.csv").read_text(), "line 4: a quote opens", id="quote"),
        pytest.param(f"m,n,k,seconds\n1,1,1,{'1' * 140_000}", "line 2.*131,072", id="huge cell"),
        ("m;n;k;seconds\n1;1;1;1,234", "decimals or thousands"),
        ("m,n,k,seconds\n1,1,1,1,5", "more cells than the header"),
        ("m,n,k,time\n1,1,1,20", "has no unit"),
        ("m,n,k,seconds,seconds\n1,1,1,1,2", "two columns"),
        ("m,n,k,seconds\n1e300,1,1,1", "outside the limits"),
    ],
)
def test_tables_that_are_refused(text, message):
    with pytest.raises(hlosim.HlosimError, match=message):
        table(text)


def test_a_table_of_matmuls_in_a_framework_s_words():
    found = table("M,N,K,precision,TFLOPS\n1000,1000,500,torch.bfloat16,100\n8,8,8,fp16,1")
    assert [each.work.matmuls[0].element_type for each in found.samples] == ["bf16", "f16"]
    assert found.samples[0].seconds == pytest.approx(1e-5)


@pytest.mark.parametrize(
    ("given", "timed_on", "headings", "counts"),
    [
        ("h100", "h100:2x8", "gpus", "16"),
        ("h100:2x4", "h100:2x4", "gpus", "8"),
        ("h100:2x8", "h100:4x8", "nodes", "4"),
        ("v5e:8x8", "v5e:8x8", "chips", "64"),
        ("v5e", "v5e:8x8", "chips,hosts", "64,16"),
    ],
)
def test_counts_in_a_table_give_the_cluster_that_was_timed(
    tmp_path, given, timed_on, headings, counts
):
    rows = [
        f"all-gather,{size},{hlosim.collective_seconds(timed_on, 'all-gather', size)},{counts}"
        for size in (2**16, 2**30)
    ]
    (tmp_path / "t.csv").write_text("\n".join([f"op,size,seconds,{headings}", *rows]))
    (errors,) = calibrate([tmp_path / "t.csv"], given, None).errors.values()
    assert errors.before == (0, 0)


def test_a_list_of_ranks_that_lost_its_end_is_noticed():
    whole = (FAULTS / "labelled.log").read_text()
    cut = "\n".join(line for line in whole.split("\n") if "node01" not in line)
    assert "more ranks than it lists" in log(cut, devices=16).notes[0]
    marked = cut.replace(" 0: #\n 0: #   ", " 0: # (8 more ranks omitted)\n 0: #   ")
    found = log(marked, devices=16)
    assert ({each.size for each in found.samples}, found.notes) == ({None}, [])


def test_the_gpu_that_a_log_names_picks_the_preset(cli):
    fitted = json.loads(cli("calibrate", FAULTS / "smaller_memory.log", "--json").out)
    assert fitted["extends"] == "a100-40gb"
    assert "40 GB" in fitted["assumptions"][0]
