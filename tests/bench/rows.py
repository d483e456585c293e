"""How a result is shown."""

import statistics
import time

import click


def show(what, ours, baseline, result, target, met):
    verdict = "" if met is None else "met" if met else "MISSED"
    click.echo(f"| {what} | {ours} | {baseline} | {result} | {target} | {verdict} |")


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def samples(rounds, *measures):
    """A list for each. They take turns, also to go first, so that a slow spell falls on all alike."""
    turns = [(measure, []) for measure in measures]
    for number in range(rounds):
        for measure, results in reversed(turns) if number % 2 else turns:
            results.append(measure())
    return [results for _, results in turns]


def in_turns(rounds, *measures):
    """The median of each."""
    return [statistics.median(each) for each in samples(rounds, *measures)]
