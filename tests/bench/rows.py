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


def in_turns(rounds, *measures):
    """The median of each. They take turns, so that a slow spell of the machine falls on all alike."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*results, strict=True)]
