"""The Compile view."""

from kprof.tui.views.view import View


class CompileView(View):
    TITLE = "Compile"
