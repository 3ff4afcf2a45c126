"""What each built-in rule means and how to mend it, for a reader who has only a finding."""

UNDECIDED = "ordain/undecided"
OTHERWISE = "The finding gives a case that breaks it. `ordain rules` shows the built-in rules as text."
_STEPS = "Change the order so that the first of the two steps ends before the second starts."

HELP = {
    UNDECIDED: (
        "Ordain neither proved this input nor found a fault in it.",
        "The message names what stood in the way. Fixing sizes with -D often settles it.",
    ),
    "race": (
        "Two steps use the same memory, one of them writes it, and nothing orders them.",
        "Make the later step wait for the earlier one, or give them separate memory.",
    ),
    "unrecorded_wait": (
        "A step waits for an event that has not been recorded, and so waits for nothing.",
        "Record the event first, or skip the wait in the turns that come before the first record.",
    ),
    "use_after_free": (
        "Memory is used or freed after it was freed.",
        "Free it after its last use, or allocate it again.",
    ),
    "out_of_bounds": (
        "An index lies outside its array.",
        "Bound the loop, mask the access, or make the array larger. The finding gives the least sizes.",
    ),
    "overflow": (
        "At some sizes a 32-bit offset or mask wraps round.",
        "Cast to 64 bits before the product or the sum that the finding names.",
    ),
    "stale_read": (
        "A read finds another value than the one that it names.",
        "Read the slot that holds the value, or keep the value until its last read.",
    ),
    "uninitialised_read": ("A read finds memory that nothing has written.", "Write those cells first."),
    "deadlock": (
        "Some actor waits for ever.",
        "Have every actor make each call or arrival that another waits for, in an order that agrees.",
    ),
    "overrun": (
        "A barrier may move to another phase than the one that a step means.",
        "Hold back the actor that runs ahead until the others have waited for the current phase.",
    ),
    "mismatch": (
        "Calls that meet differ in kind or in size.",
        "Have all ranks make the same calls in the same order, with sizes that agree.",
    ),
    "broken_dependence": ("The new order swaps two uses of a cell, of which one writes it.", _STEPS),
    "different_result": (
        "The new version leaves another value in a result than the old one.",
        "Compare the two expressions at the smallest case, or leave a scratch buffer out with --scratch.",
    ),
    "lost_instance": (
        "An instance of a statement does not run in the new order.",
        "Check the bounds of the new loops, and above all the last, partial tile.",
    ),
    "repeated_instance": (
        "An instance of a statement runs more than once in the new order.",
        "Make the ranges of the new loops disjoint.",
    ),
}
