"""Turning on what `--check` adds."""

from kprof.engine.checks.nans import NanCheck
from kprof.engine.checks.programs import ProgramCheck
from kprof.engine.checks.races import RaceCheck
from kprof.engine.checks.undefined import UndefinedCheck
from kprof.engine.hcq.driver import Driver
from kprof.engine.sim.checking import Checks


def enable(driver: Driver) -> None:
    races, undefined = RaceCheck(driver), UndefinedCheck(driver)
    driver.machine.checks = Checks(driver.machine.findings, races, undefined)
    driver.executor.monitors += [races, ProgramCheck(driver, races), undefined, NanCheck(driver, undefined.has_holes)]
