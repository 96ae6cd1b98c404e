"""Each target, made from a folder that it may write in."""

import traces
import typed

import baselines

TARGETS = {
    "rows": traces.rows,
    "pages": traces.pages,
    "screen": traces.screen,
    "device": typed.device,
    "placement": typed.placement,
    "breakpoint": typed.breakpoint,
    "baseline": baselines.baseline,
}
