"""Every submit command that HTCondor knows, and what pycondor does about it.

A row has five columns:

1. Support. `yes`: it takes effect. `warn`: it is put in the ad, and the user is told that nothing acts on it.
   `refuse`: ignoring it would run the job wrongly, so only a dry run accepts it.
2. The name, then any aliases. The attribute's name is an alias too.
3. The job attribute, or `-`.
4. How the value is read (see `values.READERS`), or `rule` where a function in `rules.RULES` reads it.
   A value after `=` describes what happens anyway, and so draws no warning.
5. Help.
"""

from enum import StrEnum
from typing import NamedTuple

_COMMANDS = """
yes    universe JobUniverse rule  The kind of job; vanilla by default.
yes    executable Cmd rule  The program to run, relative to the submit folder.
yes    copy_to_spool - rule  Whether the jobs run a copy of the executable as it is at submit.
yes    shell - rule  A shell command line to run in place of an executable.
yes    arguments,args Args rule  The program's arguments.
yes    environment,env Environment rule  Environment variables for the job.
yes    getenv,get_env - rule  Copies the submitter's variables: true, or patterns of names.
yes    python_environment PythonEnvironment rule  A file that lists its Python packages, or current.
yes    initialdir,initial_dir,job_iwd Iwd rule  The folder that the job's relative paths start from.
yes    input,stdin In rule  The file to give the job as standard input.
yes    output,stdout Out rule  The file that receives standard output.
yes    error,stderr Err rule  The file that receives standard error.
yes    log UserLog rule  The file that receives the job's events.
yes    run_as_owner RunAsOwner boolean  Whether a Windows job runs under its owner's account.
yes    hold - rule  Whether the job starts out held.
yes    after AfterJobs rule  Clusters, jobs or batches that must succeed before these jobs start.
yes    after_any AfterAnyJobs rule  The same, but they need only end.
yes    priority,prio JobPrio integer  Higher runs sooner, among one user's jobs.
yes    batch_name JobBatchName name  A name to group jobs under in listings.
yes    batch_id JobBatchId name  An identifier that jobs of one batch share.
yes    description JobDescription text  What listings show in place of the command line.
yes    project_name ProjectName name  A label for the project that the job belongs to.
yes    skip_filechecks - rule  Whether to skip checking input and output files at submit.

yes    request_cpus RequestCpus rule  The cores that the job needs.
yes    request_memory RequestMemory rule  The memory that the job needs, and may use; MiB without a unit.
yes    retry_request_memory - rule  Sizes to try in turn when the job goes over its memory, or false for none.
yes    retry_request_memory_max - rule  The largest request to retry with.
yes    retry_request_memory_increase - rule  How much to add each time, or an expression for the next request.
yes    request_disk RequestDisk rule  The scratch space that it needs, and may use; KiB without a unit.
yes    requirements Requirements rule  What must be true of a machine for the job to run there.
yes    rank,preferences Rank expression  Which machines to prefer; higher is better.
yes    image_size ImageSize kib  A first estimate of the job's memory use.
yes    disk_usage DiskUsage kib  A first estimate of the job's disk use.
yes    memory_usage MemoryUsage mib  A first value for the job's measured memory.
yes    request_gpus RequestGPUs rule  The GPUs to set aside for the job.
yes    require_gpus RequireGPUs rule  What must be true of each GPU.
yes    gpus_minimum_capability GPUsMinCapability expression  The lowest GPU compute capability.
yes    gpus_maximum_capability GPUsMaxCapability expression  The highest GPU compute capability.
yes    gpus_minimum_memory GPUsMinMemory mib  The least memory on each GPU.
yes    gpus_minimum_runtime GPUsMinRuntime cuda  The lowest CUDA version that the driver must support.
yes    machine_count,node_count,NodeCount - rule  The nodes of a parallel universe job.
yes    mpi - rule  The MPI whose ranks the executable runs as: openmpi, mpich or msmpi.
yes    concurrency_limits ConcurrencyLimits limits  Pool-wide counters that the job draws on.
yes    accounting_group AcctGroup rule  The group that the job's usage is charged to.
yes    accounting_group_user AcctGroupUser rule  The user that the job's usage is charged to.
yes    nice_user NiceUser boolean  Whether to run only when no other user wants the machine.

yes    should_transfer_files ShouldTransferFiles rule  YES, NO, or IF_NEEDED (the default).
yes    when_to_transfer_output WhenToTransferOutput rule  When outputs come back; ON_EXIT by default.
yes    transfer_executable TransferExecutable rule  False if the program is already on the machine.
yes    transfer_input TransferIn boolean  False if the input file is already on the machine.
yes    transfer_output TransferOut boolean  False to leave standard output on the machine.
yes    transfer_error TransferErr boolean  False to leave standard error on the machine.
yes    transfer_input_files,TransferInputFiles TransferInput rule  Files and folders to send with the job.
yes    transfer_output_files,TransferOutputFiles TransferOutput rule  Files and folders to bring back.
yes    transfer_output_remaps TransferOutputRemaps rule  New names for outputs: "a = b; c = d".
yes    encrypt_input_files EncryptInputFiles text  Inputs to encrypt in transit; all of them always are.
yes    encrypt_output_files EncryptOutputFiles text  Outputs to encrypt in transit; all of them always are.
yes    preserve_relative_paths PreserveRelativePaths boolean  Whether files keep their folders.
yes    output_destination OutputDestination rule  A URL to send outputs to.
yes    transfer_plugins TransferPlugins rule  The job's own file-transfer plugins: "scheme = program; ...".
refuse output_directory OutputDirectory text  A folder to bring outputs back to.
yes    remote_initialdir RemoteIwd text  The working folder of a job that runs in place.
refuse transfer_common_input CommonInputFiles name  Inputs that jobs on one machine share.
refuse public_input_files PublicInputFiles text  Inputs to send through a web cache.
refuse encrypt_execute_directory EncryptExecuteDirectory boolean=false  Whether to encrypt the sandbox.
warn   stream_input StreamIn boolean=false  Whether standard input is read as the job runs.
yes    stream_output StreamOut boolean  Whether standard output comes back as it is written.
yes    stream_error StreamErr boolean  Whether standard error comes back as it is written.
warn   max_transfer_input_mb MaxTransferInputMB expression  A limit on the size of the inputs.
warn   max_transfer_output_mb MaxTransferOutputMB expression  A limit on the size of the outputs.

yes    kill_sig KillSig signal  The signal that asks the job to stop, or none.
yes    job_max_vacate_time JobMaxVacateTime duration  The time between that signal and a kill.
yes    job_lease_duration JobLeaseDuration duration  How long a job outlives its submit node.
yes    remove_kill_sig RemoveKillSig signal  The signal to send when the job is removed.
yes    hold_kill_sig HoldKillSig signal  The signal to send when the job is held.
warn   want_graceful_removal WantGracefulRemoval expression  Whether removal starts with kill_sig.
yes    max_job_retirement_time MaxJobRetirementTime duration  The time to finish in before preemption.
yes    periodic_hold PeriodicHold expression  When to hold the job.
yes    periodic_hold_reason PeriodicHoldReason expression  The reason that periodic_hold gives.
yes    periodic_hold_subcode PeriodicHoldSubCode expression  The subcode that periodic_hold gives.
yes    periodic_release PeriodicRelease expression  When to release the job.
yes    periodic_remove PeriodicRemove expression  When to remove the job.
warn   periodic_vacate PeriodicVacate expression=false  When to evict the job.
yes    on_exit_hold OnExitHold expression  Whether to hold the job when it exits.
yes    on_exit_hold_reason OnExitHoldReason expression  The reason that on_exit_hold gives.
yes    on_exit_hold_subcode OnExitHoldSubCode expression  The subcode that on_exit_hold gives.
yes    on_exit_remove OnExitRemove rule  Whether the job is done when it exits, or runs again.
yes    max_retries JobMaxRetries rule  How many times to run a failed job again.
yes    retry_until - rule  An exit code or expression that ends the retries.
yes    success_exit_code JobSuccessExitCode rule  The exit code that counts as success.
yes    allowed_execute_duration AllowedExecuteDuration duration  How long it may run before a hold.
yes    allowed_job_duration AllowedJobDuration duration  The same, with transfers included.
yes    leave_in_queue LeaveJobInQueue expression  Whether a finished job stays in the queue.
yes    max_idle,materialize_max_idle JobMaterializeMaxIdle integer  The most idle jobs at one time.
yes    max_materialize JobMaterializeLimit integer  The most jobs in the queue at one time.
warn   next_job_start_delay NextJobStartDelay duration  How long to wait before starting another job.
warn   keep_claim_idle KeepClaimIdle duration  How long to keep the slot for a following job.
refuse noop_job IsNoopJob expression=false  Whether to mark the job done without running it.
yes    deferral_time DeferralTime expression  The time at which the job is to start.
yes    deferral_window,cron_window DeferralWindow duration  How late a deferred job may start.
yes    deferral_prep_time,cron_prep_time DeferralPrepTime duration  How early to claim a slot for it.
yes    cron_minute CronMinute rule  The minutes at which a repeating job starts.
yes    cron_hour CronHour rule  The hours at which a repeating job starts.
yes    cron_day_of_month CronDayOfMonth rule  The days of the month on which it starts.
yes    cron_month CronMonth rule  The months in which it starts.
yes    cron_day_of_week CronDayOfWeek rule  The days of the week on which it starts.

yes    checkpoint_exit_code SuccessCheckpointExitCode rule  The exit code for "I have saved; restart me".
yes    transfer_checkpoint_files TransferCheckpoint rule  The files and folders that make up a checkpoint.
yes    checkpoint_interval CheckpointInterval rule  How long it runs between checkpoints.
yes    checkpoint_sig CheckpointSig rule  The signal that asks it to save; kill_sig by default.
refuse checkpoint_destination CheckpointDestination text  A URL to keep checkpoints at.
yes    container_image ContainerImage rule  The image to run in: a file, a folder or a URL.
yes    docker_image DockerImage rule  The Docker image to run in, under Apptainer.
yes    transfer_container TransferContainer rule  False if the machines have the image at that path.
yes    container_target_dir ContainerTargetDir rule  Where the job's folder appears in the container.
refuse grid_resource GridResource text  The other batch system to run on.

yes    notification JobNotification notification  When to send mail: Never, Complete, Error, Always or Start.
yes    notify_user NotifyUser text  The one address to send it to, if not the owner's.
warn   log_xml UserLogUseXML boolean=false  Whether the event log is XML.
warn   dagman_log DAGManNodesLog text  A second event log, for a workflow manager.
yes    submit_event_notes SubmitEventNotes text  Text to add to the submit event.
yes    want_io_proxy WantIOProxy boolean  Whether the job may use chirp. A parallel job always may.
"""

# Ways of using a supported command, each with a status of its own.
_FEATURES = """
yes    vanilla  the vanilla universe
yes    standard  the standard universe
yes    local  the local universe
yes    scheduler  the scheduler universe
yes    parallel  the parallel universe
yes    docker  the docker universe
yes    container  the container universe
refuse grid  the grid universe
refuse java  the java universe
refuse vm  the vm universe
yes    url_input  a URL as an input
yes    url_remap  a remap to a URL
refuse url_output  a URL as the output, error or log
yes    match_reference  a $$() reference to the matched machine
yes    ON_EXIT  when_to_transfer_output = ON_EXIT
yes    ON_EXIT_OR_EVICT  when_to_transfer_output = ON_EXIT_OR_EVICT
yes    ON_SUCCESS  when_to_transfer_output = ON_SUCCESS
warn   retry_sizes  a list of disk sizes to retry with
"""

# Commands that draw a warning and set nothing.
_OTHERS = """
allow_arguments_v1 allow_environment_v1 append_files arguments2 buffer_block_size buffer_files buffer_size
compress_files concurrency_limits_expr container_is_common container_service_names
core_size coresize cuda_version dagman_job_id delegate_job_gsi_credentials_lifetime
docker_network_type docker_override_entrypoint docker_pull_policy docker_send_credentials
dont_encrypt_input_files dont_encrypt_output_files email_attributes environment2
erase_output_and_error_on_restart exit_requirements fetch_files file_remaps
interactive_args interactive_executable jar_files java_vm_args java_vm_arguments job_ad_information_attrs
job_machine_attrs job_machine_attrs_history_length jobset kill_sig_timeout load_profile local_files manifest
manifest_dir match_list_length mount_under_scratch noop_job_exit_code noop_job_exit_signal on_evict_checks
parallel_script_shadow parallel_script_starter primary_unix_group rendezvousdir retry_request_disk
scitokens_file send_credential
skip_if_dataflow stack_size starter_debug starter_log submit_event_notes_attrs submit_event_user_notes
suspend_job_at_exec ulog_execute_attrs use_oauth_services use_scitokens
use_x509userproxy want_ads want_job_networking x509userproxy
"""
OTHER_COMMANDS = frozenset(_OTHERS.split())
OTHER_PREFIXES = tuple(
    f"{prefix}_"
    for prefix in ("arc", "aws", "azure", "batch", "ec2", "gce", "require", "tool_daemon", "vm", "xen")
)


class Support(StrEnum):
    YES = "yes"
    WARN = "warn"
    REFUSE = "refuse"


class SubmitCommand(NamedTuple):
    name: str
    aliases: tuple[str, ...]
    attribute: str | None
    reader: str
    harmless_value: str
    support: Support
    help: str

    @property
    def spellings(self) -> list[str]:
        """The names it answers to, in lower case. When several are set, the first wins."""
        # These three are common names for a user's own macros, and are not commands in HTCondor.
        by_attribute = [self.attribute] if self.attribute not in (None, "In", "Out", "Err") else []
        return [name.lower() for name in (self.name, *self.aliases, *by_attribute) if name]


class Feature(NamedTuple):
    support: Support
    title: str


def _command(row: str) -> SubmitCommand:
    support, names, attribute, reading, help = row.split(maxsplit=4)
    name, *aliases = names.split(",")
    reader, _, harmless = reading.partition("=")
    return SubmitCommand(
        name,
        tuple(aliases),
        None if attribute == "-" else attribute,
        reader,
        harmless,
        Support(support),
        help,
    )


COMMANDS = {command.name: command for command in map(_command, filter(None, _COMMANDS.splitlines()))}
BY_SPELLING = {spelling: command for command in COMMANDS.values() for spelling in command.spellings}
BY_ATTRIBUTE = {command.attribute.lower(): command for command in COMMANDS.values() if command.attribute}
CRON_COMMANDS = ("cron_minute", "cron_hour", "cron_day_of_month", "cron_month", "cron_day_of_week")
FEATURES = {
    name: Feature(Support(support), title)
    for support, name, title in (row.split(maxsplit=2) for row in _FEATURES.strip().splitlines())
}
