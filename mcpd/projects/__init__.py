"""A project's own servers: what its files declare, and how much of that the user has approved.

    sources ──bytes──▶ declarations ──tables──▶ approvals ──approved tables──▶ limits ──▶ settings

`sources` reads every file on which the outcome depends, and `project` joins the steps. Those after
`sources` are pure, so what was checked is what runs, whatever happens to the files meanwhile.

What must stay true: until an entry is approved, nothing of it is run, expanded or contacted, and
its text reaches a person only through `printable`.
"""
