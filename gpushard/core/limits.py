"""Every budget and delay of the core. They are why each run ends."""

DEFAULT_TEST_TIMEOUT = 3600.0

NEWS_SECONDS = 0.5
"""How long after a fault its line may reach us. What ended that recently may be its victim."""

HUSH_SECONDS = 2.0
"""After SIGTERM or SIGINT kills a child, our own may be on its way: Jenkins goes children first."""

PATIENCE_SECONDS = 10.0
"""How long to wait for better evidence that may never come."""

LATE_SECONDS = 2.0
"""By how much a check or a load may overrun before others stop waiting for it."""

ANSWER_SECONDS = 15.0
"""How long a pool may take to end an attempt before it is replaced."""

RECHECK_SECONDS = 0.25
"""The pause between two probes of a card."""

LOAD_PROBE_SECONDS = 0.75
"""The pause between a node's probes while configs load. No longer outage goes unseen."""

APART_SECONDS = 1.0
"""How long a past suspect may hold up the run, to keep off another's card."""

LEAST_CHECK_SECONDS = 5.0
TRIAL_STALL_SECONDS = 3.0
TRIAL_SECONDS = 60.0
TRIAL_RUNS = 5
QUEUED_TESTS_PER_TRIAL = 100

RESULTS_PER_CONTROL = 5
FAULTS_TO_CONVICT = 3
PARTNERS_TO_CONVICT = 3
STRIKES_PER_CARD = 2
INCIDENTS_PER_CARD = 3
FAILED_CONTROLS_PER_CARD = 3
FAULTED_CONTROLS_PER_NODE = 8
"""In a row. A commit that makes every test hang half the time seldom gets this far."""

FAULTS_PER_NODE = 20
FAULTS_PER_SHARED_NODE = 40
"""With those that other runs may have caused."""

EXITS_PER_POOL = 3
LOSSES_PER_TEST = 3
VOIDS_PER_TEST = 40
