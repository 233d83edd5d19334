"""Put a stored journal on a lab, and have this checkout roll it back."""

from . import journals, load


def roll_back(repair, path):
    stored, lab = load(path), repair.lab
    repair.surround()
    journal = journals.adapt(lab, stored, repair.ports)
    journals.plant(lab, journal)
    repair.load()
    assert journals.present(lab, journal) != journals.originals(journal)
    processes, runs = repair.processes(), journals.run_ids(journal)

    if stored["needs_force"]:
        written = journals.present(lab, journal)
        assert "apiwire_force" in repair.run("rollback").report["error"]
        assert journals.present(lab, journal) == written
    for run_id in reversed(runs):
        chosen = {"run_id": run_id} if run_id != runs[-1] else {}
        run = repair.run("rollback", force=stored["needs_force"], **chosen)
        assert (run.rc, run.report["run_id"]) == (0, run_id), run.output

    assert journals.present(lab, journal) == journals.originals(journal)
    for name, now in repair.processes().items():
        assert set(now) - set(processes[name]), f"{name} was not restarted"
