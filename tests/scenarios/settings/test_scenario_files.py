import pytest

import hlosim
from hlosim.scenarios.settings.sources import load_scenario
from hlosim.scenarios.studies.sweeps import pareto_front
from support import BUNDLED, SAMPLES

WORKLOAD = f"workload: {{hlo: {SAMPLES / 'two-gathers.hlo'}}}\n"
THRESHOLD = "all-gather-cse.distance_threshold"


@pytest.fixture
def sweep(tmp_path):
    def run(text, **options):
        (path := tmp_path / "s.yaml").write_text(WORKLOAD + text)
        return hlosim.sweep(path, **options)

    return run


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hardwear: h100", "line 2: .*Did you mean `hardware`"),
        ("hardware: h10:1x4", "line 2: .*Did you mean `h100`"),
        ("schedule: latency_hiding", "line 2: .*Did you mean `latency-hiding`"),
        ("budget:\n  peak_memory: 14 GiBs", "line 3: .*Did you mean `GiB`"),
        ("budget:\n  peak_memory: 14 ms", "line 3: .*not a unit for a size"),
        ("passes:\n  - dce\n  - allgather-cse", "line 4: .*Did you mean `all-gather-cse`"),
        ("passes:\n  - all-gather-cse:\n      distance: 3", "line 4: .*`distance_threshold`"),
        ("sweep:\n  all-gather-cse.distance_treshold: [1]", "line 3: .*`distance_threshold`"),
        (f"sweep:\n  {THRESHOLD}:\n    - 1\n    - -1", "line 5: .*greater than or equal to 0"),
        (
            "hardware:\n  extends: h100\n  chip:\n    memroy: 1 GB",
            "line 5: .*Did you mean `memory`",
        ),
        ("hardware:\n  extends: h100\n  network: {bandwidth: 900}", "line 4: .*needs a unit"),
        ("name: a\nname: b", "line 3: .*duplicate key"),
        ("budget:\n\tstep_time: 1", "line 3: .*tab"),
        ("format: 99", "line 2: .*upgrade hlosim"),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_the_cure(sweep, text, message):
    with pytest.raises(hlosim.HlosimError, match=f"s.yaml, {message}"):
        sweep(text)


def test_auto_finds_exactly_the_thresholds_at_which_the_module_changes():
    path = BUNDLED / "regather_partitions16.hlo.gz"
    points, module = hlosim.sweep(path), hlosim.load(path)

    def gathers(threshold):
        merged = hlosim.transform(module, [f"all-gather-cse:distance_threshold={threshold}"])
        return sum(each.opcode == "all-gather" for each in merged.instructions())

    assert points["all-gather.count"].tolist() == list(range(48, 23, -1))
    assert all(gathers(each - 1) > gathers(each) for each in points[THRESHOLD][1:])


def test_settings_are_crossed(sweep):
    points = sweep(
        "flags:\n  xla_gpu_all_gather_combine_threshold_bytes: 0\n"
        "  xla_tpu_spmd_threshold_for_allgather_cse: 0\n"
        "sweep:\n  hardware: [h100, v5e]\n  all-gather-cse: [false, true]"
    )
    assert points[["hardware", "all-gather.count"]].values.tolist() == [
        ["h100", 2],
        ["h100", 1],
        ["v5e", 2],
        ["v5e", 1],
    ]


@pytest.mark.parametrize(
    ("memories", "recommended"),
    [("[1 MB, 1 GB]", [False, True]), ("[1 MB, 2 MB]", [False, False])],
)
def test_only_a_point_that_fits_is_recommended(sweep, memories, recommended):
    points = sweep(f"hardware: h100\nsweep:\n  hardware.chip.memory: {memories}")
    assert points["recommended"].tolist() == recommended


def test_the_pareto_front():
    points = [(1, 9), (2, 5), (2, 6), (3, 5), (4, 1), (1, 9)]
    assert pareto_front(points) == [True, True, False, False, True, True]


def test_processes_give_the_same_points(sweep):
    assert sweep("", jobs=2).equals(sweep("", jobs=1))


def test_a_comma_before_slices_does_not_end_the_hardware(sweep):
    points = sweep("sweep:\n  hardware: [v5e:1x2,slices=2, h100]")
    assert points["hardware"].tolist() == ["v5e:1x2,slices=2", "h100"]


def test_a_threshold_that_is_given_is_not_swept(sweep):
    text = f"sweep: {{{THRESHOLD}: auto}}"
    assert sweep(text, passes=["all-gather-cse:distance_threshold=40"])[THRESHOLD].tolist() == [40]


def test_each_point_is_held_to_its_own_budget(sweep):
    assert sweep("sweep: {budget.peak_memory: [1 MB, 1 GB]}")["over_budget"].tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    "typed",
    [
        "pipeline: 1F1B, compute_dtype: BF16, remat: FULL",
        "task: Prefill, context: Ring, remat: None",
        "remat: [Query, KEY]",
        "remat: {offload: [Layer_Input]}",
    ],
)
def test_a_choice_may_have_any_letter_case(typed, tmp_path):
    def read(text):
        model = f"model: llama3-8b, sequence: 8, batch: 1, {text}"
        (tmp_path / "s.yaml").write_text(f"name: BF16\nworkload: {{transformer: {{{model}}}}}")
        return load_scenario(str(tmp_path / "s.yaml"))

    assert read(typed).transformer == read(typed.lower()).transformer
    assert read(typed).name == "BF16"
