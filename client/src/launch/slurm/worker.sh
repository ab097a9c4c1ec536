# Slurm names the GPUs that it has granted, in the order of the bus. Where it hands GPUs out and names
# none, they are other jobs'.
export CUDA_DEVICE_ORDER=PCI_BUS_ID
if [ -z "${CUDA_VISIBLE_DEVICES+set}" ] && sinfo -ahN -n "$SLURMD_NODENAME" -o %G | grep -q gpu; then
    export CUDA_VISIBLE_DEVICES=
fi
case $needs_gpus in "" | NoDevFiles) ;; *) set -- --accelerator=gpu "$@" ;; esac

[ -x "$program" ] || program=chipherd
state=$(mktemp -d) || exit 3
trap 'rm -rf "$state"' EXIT
# A worker that is killed cannot remove its temporary files.
mkdir "$state/tmp" && export TMPDIR="$state/tmp"
printf %s "$authority" >"$state/ca.pem"

"$program" worker --name="$SLURMD_NODENAME.$SLURM_JOB_ID" --state-dir="$state" --tls-ca="$state/ca.pem" "$@" &
worker=$!
# A job's processes are killed when its shell ends, so this one waits for the worker to take its leave.
trap 'kill "$worker"; wait "$worker"; exit 143' TERM
wait "$worker"
