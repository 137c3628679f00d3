"""Times on which two programs depend. Each group has one root, from which the others' waits are derived.

A time that only one module depends on stays in that module. Heartbeats are in `rpc/connection.py`.
"""

# A daemon that has lost the collector tries again at least this often, unless the pool is large.
COLLECTOR_RETRY_S = 1.0
# So, once the collector is back, these wait for the others to return to it:
SCHEDDS_RETURN_S = 2 * COLLECTOR_RETRY_S  # The negotiator, before its first cycle.
MASTERS_RETURN_S = 4 * COLLECTOR_RETRY_S  # A command for all nodes, before it lists them.
NODES_RETURN_S = 5 * COLLECTOR_RETRY_S  # The collector, before it takes a node to be away.

# A schedd waits at least this long for a silent machine, unless the lease is shorter.
LEAST_SILENCE_TIMEOUT_S = 30.0
# So a schedd that slows its renewals in a large pool still sends one within that time.
LONGEST_SLOWED_RENEWAL_GAP_S = LEAST_SILENCE_TIMEOUT_S - 10

# A startd looks for leases that are over this often.
LEASE_CHECK_S = 5.0
# So a schedd waits this long after a lease, for the startd to notice and to kill the job.
LEASE_MARGIN_S = LEASE_CHECK_S + 10

# Past a job's grace, a starter goes on sending its checkpoint or its streams for at most this long.
LONGEST_SENDING_S = 300.0
# So a startd waits this long for the starter, which may then have a large sandbox to delete.
CLEANUP_MARGIN_S = LONGEST_SENDING_S + 300

# A schedd sends a claim as many jobs ahead as should take this long.
RUN_AHEAD_S = 0.4
# So a startd calls off those that are still waiting this long after the last came.
RUN_LAPSE_S = 2.5 * RUN_AHEAD_S
# While jobs are waiting for a slot, a starter gathers its reports for up to this long.
REPORT_DELAY_S = RUN_AHEAD_S / 10

# A schedd that is stopping takes at most this long over its last work.
SCHEDD_SHUTDOWN_S = 5.0
# So a master whose parent has died, and which kills its jobs at once, outlasts its schedd.
ORPHANED_MASTER_EXIT_S = SCHEDD_SHUTDOWN_S + 10
