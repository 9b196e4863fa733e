//! What each finding means, and its remedy.

use super::Code;

pub fn wording(code: Code) -> (&'static str, &'static str) {
    match code {
        Code::Unreadable => (
            "This could not be read, so what depends on it was not examined.",
            "If a right is missing, ask for the role in docs/doctor.md. Then run doctor again.",
        ),
        Code::NoGateway => (
            "The gateway was not asked, so budgets were not examined, and fitness is as the \
             Nodes' conditions state it.",
            "Pass --gateway, --ca, --cert and --key of a client with the role viewer.",
        ),
        Code::NoController => (
            "No controller is running, so nothing notices a dead node.",
            "Install the chart. If it is installed, see `kubectl get pods -A -l \
             app.kubernetes.io/name=fencegate` and their logs.",
        ),
        Code::NoPolicy => (
            "No FencingPolicy selects these nodes, so they are fenced only on request.",
            "Make a FencingPolicy, or widen one's nodeSelector. If NodeHealthCheck asks for the \
             fences, pass --accept NoPolicy.",
        ),
        Code::Paused => (
            "The policy of these nodes is paused, so no fence starts.",
            r#"kubectl patch fencingpolicy POLICY --type merge -p '{"spec": {"paused": false}}'"#,
        ),
        Code::DryRun => (
            "The policy of these nodes is a dry run, so a fence is only recorded.",
            r#"kubectl patch fencingpolicy POLICY --type merge -p '{"spec": {"dryRun": false}}'"#,
        ),
        Code::FenceAfterNever => (
            "The fenceAfter of these nodes is never, so one that hangs is not switched off.",
            "Give the policy's fenceAfter a time, or pass --accept FenceAfterNever.",
        ),
        Code::SelectsNothing => (
            "These policies apply to no node.",
            "Compare the nodeSelector with `kubectl get nodes --show-labels`. Of several policies \
             that select a node, the first by name wins.",
        ),
        Code::NoTarget => (
            "The gateway has no target for these nodes.",
            "Add a target that is named as the Node or as its providerID, within the selector of \
             the controller's client. A provider's machine shows only once it has been asked for, \
             as --check does.",
        ),
        Code::Unfit => (
            "A fence of these nodes would fail.",
            "Do as each says; `fencegate check TARGET` has more. The controller checks a node \
             again after a minute.",
        ),
        Code::NotChecked => (
            "It is not known whether these nodes can be fenced.",
            "Let a running controller check them, which does ten a second. Without one, pass \
             --gateway and --check.",
        ),
        Code::Excluded => (
            "These nodes are excluded, so they are fenced only by hand.",
            "Remove the label: kubectl label node NODE LABEL-",
        ),
        Code::Cordoned => (
            "These nodes are cordoned and have no attached volume, so their silence is taken for \
             maintenance for 30 minutes.",
            "When the maintenance is over: kubectl uncordon NODE",
        ),
        Code::NoLease => (
            "These nodes have no Lease that was ever renewed, so their silence goes unnoticed.",
            "See that the node's kubelet runs, and may write to the namespace kube-node-lease.",
        ),
        Code::Quorum => (
            "If one of these nodes hangs, a guard keeps it from being switched off.",
            "Bring back the members that are down. Keep workloads off a control plane of fewer \
             than three nodes.",
        ),
        Code::TooOften => (
            "These nodes were switched off three times in the past hour, so a hang would wait.",
            "Wait for the hour to pass, or remove the Node's annotation fencegate.io/switch-offs.",
        ),
        Code::OnlyReplica => (
            "If one of these nodes dies, the part of fencegate that should fence it dies too.",
            "Raise the chart's controller.replicas or gateway.replicas, or run that part outside \
             the cluster.",
        ),
        Code::Incident => (
            "These nodes have an open NodeFence.",
            "`kubectl describe nodefences -A` says how far each is, and what blocks it.",
        ),
        Code::BarePod => (
            "Nothing owns these pods, so a fence deletes them for good.",
            "Run each from a Deployment, StatefulSet or Job.",
        ),
        Code::Toleration => (
            "These pods tolerate the out-of-service taint for ever, so they stay on a dead node, \
             with their volumes.",
            "Name the key of each toleration, or give the one that matches \
             node.kubernetes.io/out-of-service:NoExecute a tolerationSeconds.",
        ),
        Code::Finalizer => (
            "A finalizer keeps these pods after a fence, which holds back a replacement of the \
             same name.",
            "See that the finalizer's owner removes it from a Failed pod without the node's help, \
             or do without it.",
        ),
        Code::LocalVolume => (
            "These workloads have a volume whose data is on their node alone.",
            "Use storage that other nodes reach. If the application replicates its data itself, \
             pass the workload to --accept.",
        ),
        Code::HostPath => (
            "These workloads would start elsewhere without what they wrote to a hostPath.",
            "If that data matters, keep it in a PersistentVolumeClaim.",
        ),
        Code::Pinned => (
            "These workloads name their node, so their replacements wait for it.",
            "Take spec.nodeName out of the pod template.",
        ),
        Code::NoOtherNode => (
            "No other node fits these workloads.",
            "Loosen the selector or affinity, or give another node what is missing. If the \
             workload belongs to its node, pass it to --accept.",
        ),
        Code::AntiAffinity => (
            "A required pod anti-affinity keeps these workloads off every other node that fits.",
            "Add a node, or make the rule a preferred one. If the other replicas are enough, pass \
             the workload to --accept.",
        ),
        Code::NoRoom => (
            "By estimate, the other nodes have too little room for these workloads if their node \
             dies.",
            "Add a node, or lower requests. If preemption or an autoscaler makes room, pass \
             --accept NoRoom.",
        ),
        Code::NotEstimated => (
            "These workloads have a rule that doctor does not follow, and may not move.",
            "Drain one of their nodes to see.",
        ),
        Code::NoFallback => (
            "If the BMC of one of these nodes dies with it, a person must attest.",
            "Give the target `feeds`; or barriers, and the policy `isolate: WhenPowerUnknown`.",
        ),
        Code::NotCovered => (
            "An isolation would leave these nodes a shared volume, so it is no second way.",
            "Do as each says.",
        ),
        Code::SmallBudget => (
            "If one of these racks is cut off, a budget lets only some of its nodes be switched \
             off or isolated at once.",
            "Raise `maxOff` under `budgets` in the gateway's configuration, unless you mean that.",
        ),
        Code::NoBudget => (
            "The gateway shows no budget for any node. It has none, or is too old to show them.",
            "Set `budgets` in its configuration, so that no caller can switch off every machine.",
        ),
        Code::NoRacks => (
            "No target or Node names its rack, so budgets were not compared with racks.",
            "Give the targets the label `rack`, or pass --rack-label.",
        ),
    }
}
