"""The decisions that make up a query, kept as a tree so that they can be replayed and simplified.

The grammar turns any tree into a valid query with one right answer. So shrinking edits the tree, and never the SQL,
where it could drop the sort key that breaks a tie.
"""

import functools
from collections import Counter


class Choices:
    """Decides at random, or replays `script`. A decision that the script lacks takes the first, simplest option."""

    def __init__(self, random=None, script=None):
        self._random = random
        self.tree = {}
        self._frames = [(self.tree, script or {}, Counter())]

    def pick(self, label, options, weights=None, key=str):
        made, script, place = self._place(label)
        if self._random:
            chosen = self._random.choices(options, weights)[0]
        else:
            chosen = next((option for option in options if key(option) == script.get(place)), options[0])
        if chosen is not options[0]:
            made[place] = key(chosen)
        return chosen

    def weighted(self, label, **weights):
        options = [option for option, weight in weights.items() if weight]
        return self.pick(label, options, [weights[option] for option in options])

    def chance(self, label, probability):
        return self.pick(label, [False, True], [1 - probability, probability]) and probability > 0

    def enter(self, label):
        made, script, place = self._place(label)
        self._frames.append((made.setdefault(place, {}), script.get(place, {}), Counter()))

    def leave(self):
        self._frames.pop()

    def _place(self, label):
        made, script, seen = self._frames[-1]
        seen[label] += 1
        return made, script, (label, seen[label])


def production(method):
    """Gives a rule of the grammar a subtree of its own, which a change elsewhere leaves alone."""

    @functools.wraps(method)
    def in_subtree(self, *arguments, **keywords):
        self.choices.enter(f"<{method.__name__}>")
        made = method(self, *arguments, **keywords)
        self.choices.leave()
        return made

    return in_subtree


def simpler(tree):
    """Trees that lack one branch of `tree`, or have one of its own parts in its place. The largest cuts come first."""
    level = [((place,), branch) for place, branch in tree.items()]
    while level:
        for path, branch in level:
            if branch:
                yield _with(tree, path, None)
            for part in _parts(branch, path[-1][0]):
                yield _with(tree, path, part)
        level = [((*path, place), twig) for path, branch in level for place, twig in _children(branch)]


def _children(branch):
    return branch.items() if isinstance(branch, dict) else ()


def _parts(branch, label):
    for (name, _), twig in _children(branch):
        if name == label and twig:
            yield twig
        yield from _parts(twig, label)


def _with(tree, path, branch):
    place, *rest = path
    branch = _with(tree[place], rest, branch) if rest else branch
    return {key: value for key, value in (tree | {place: branch}).items() if value is not None}
