"""The summary of the demo. Each step says what it found, whether or not that is what was planted."""

from trader_jax.commands.demo_pipeline import Demo
from trader_jax.report.summaries.base import gain_in_words, shown_on


@shown_on("demo")
def _demo(found: Demo) -> list[str]:
    planted, checked, repaired, audited = found.planted, found.check, found.repair, found.audit
    assert audited.other
    before, after = (planted.share_of_subsets(each) for each in (audited.other.sis, audited.sis))
    lines = [
        f"This demo plants a fault in real movie reviews: the word {planted.word!r} is added to "
        f"{planted.training_share:.0%} of the {planted.label} training reviews, and to new reviews at random.",
        f"1. Train: the model is right on {checked.held_out.score:.1%} of new reviews.",
        f"2. Check: {checked.causes[0].summary if checked.causes else 'No cause was found.'}",
        f"3. Repair: test accuracy goes from {repaired.before.score:.1%} to {repaired.after.score:.1%}, "
        f"{gain_in_words(repaired.gain)}. Verdict: {repaired.verdict}.",
        f"4. Audit: {planted.word!r} was among the deciding words of {before:.0%} of the sure answers, and now is in "
        f"{after:.0%}.",
    ]
    if repaired.teacher and repaired.teacher.test:
        lines.append(_teacher(found))
    return lines


def _teacher(found: Demo) -> str:
    assert found.repair.teacher and found.repair.teacher.test
    tried = {each.method: each.accuracy for each in found.repair.repair.candidates or ()}  # type: ignore[union-attr]
    return (
        f"The teacher: on validation rows the repaired model scores {tried['student']:.1%} with it, and "
        f"{tried['distilled']:.1%} without. Its own test accuracy is {found.repair.teacher.test.score:.1%}."
    )
