"""The search that a sweep with ``interval(…)`` keys begins with."""

from riskrun import console
from riskrun.cli.jobs import run_jobs
from riskrun.jobs.search.rounds import Rounds
from riskrun.jobs.search.space import shown
from riskrun.jobs.search.studies import Search
from riskrun.progress import log
from riskrun.reports.tuning import WIDEN
from riskrun.runs import SweepFolder
from riskrun.runs.configuration import DataCache
from riskrun.training.devices import World


def open_search(sweep: SweepFolder) -> Search | None:
    """The sweep's search, if it has one that has not chosen all its settings."""
    saved = sweep.record().get("search")
    return search if saved and (search := Search.of(saved)).open_studies() else None


def _show_choices(rounds: Rounds) -> None:
    for best in rounds.choose():
        label, own = best.trial.study, rounds.outcomes(best.trial.study)
        counts = {end: sum(each.status == end for each in own) for end in ("pruned", "failed")}
        ended = "".join(f", {count} {end}" for end, count in counts.items() if count)
        console.paragraph(
            f"Chosen for {label}: {shown(best.trial.values)}, with {best.by} "
            f"{console.number(best.figure)} on val ({len(own)} trials{ended})."
        )
        for warning in rounds.search.studies[label].notes:
            log.warning("%s %s", warning, WIDEN)
    console.say(f"\nTrials: {rounds.sweep.path / 'trials.csv'}\n")


def finish_search(sweep: SweepFolder, cache: DataCache) -> dict[str, str]:
    """Run the trials, and choose. Returns the jobs that got no settings, each with the reason."""
    world = World.current()
    if (search := world.lead(lambda: open_search(sweep))) is None:
        return {}
    search.require_method()
    rounds = Rounds(sweep)

    def titles(names: list[str]) -> dict[str, str]:
        return {name: f"Trial {name}: {shown(rounds.trials[name].values)}" for name in names}

    def lost() -> dict[str, str]:
        _show_choices(rounds)
        return {
            job: f"Every trial failed. The first: {rounds.outcomes(label)[0].error}"
            for label, study in rounds.search.open_studies().items()
            for job in study.jobs
        }

    ranges = ", ".join(f"{key} from {interval}" for key, interval in search.space.items())
    count = len(search.open_studies())
    each = f" for each of {count} settings" if count > 1 else ""
    console.say(f"Searching {ranges}: {search.trials} trials{each}.")
    due = world.lead(lambda: titles(rounds.unfinished() or rounds.advance()))
    while due:
        run_jobs(sweep.trials, due, cache)
        due = world.lead(lambda: titles(rounds.advance()))
    return world.lead(lost)
