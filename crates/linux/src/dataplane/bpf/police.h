// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Limits the probes and replies that leave by an interface to a share of its link (F34).
#pragma once

#include "packet.h"

// A responder's whole burst passes, and on a slow link a few dozen packets.
#define BURST_NS 150000000ULL
#define MIN_BURST_BYTES 32768ULL
#define PICOS_PER_NANO 1000

// Probes get only half of the burst, or a flood of them would cause replies to be dropped.
static __always_inline bool is_within_limit(const struct __sk_buff *skb, bool is_return,
					    const struct interface *departure)
{
	__u32 ifindex = skb->ifindex;
	const __u32 *slot = bpf_map_lookup_elem(&slots, &ifindex);
	__u64 *spent = slot ? bpf_map_lookup_elem(&policers, slot) : NULL;
	__u64 least = MIN_BURST_BYTES * departure->byte_time / PICOS_PER_NANO;

	if (!spent)
		return true;
	__u64 now = bpf_ktime_get_ns();
	__u64 until = *spent;
	__u64 burst = least > BURST_NS ? least : BURST_NS;
	if (until > now + (is_return ? burst : burst / 2)) {
		// A debt that was run up at a far lower limit must not outlast that limit.
		if (until > now + 2 * burst)
			__sync_val_compare_and_swap(spent, until, now + burst);
		return false;
	}
	if (until < now)
		__sync_val_compare_and_swap(spent, until, now);
	__sync_fetch_and_add(spent, (__u64)skb->len * departure->byte_time / PICOS_PER_NANO);
	return true;
}

// Says whether the packet goes on. A probe may carry data, so it only loses its priority, as does
// one that is malformed.
static __always_inline bool police(struct __sk_buff *skb, struct packet *packet, bool is_return,
				   const struct interface *departure)
{
	bool has_priority = policy().return_classes >> class_of(packet) & 1;

	if ((!is_return && !has_priority) || is_within_limit(skb, is_return, departure))
		return true;
	count(is_return ? OUTCOME_POLICED : OUTCOME_DEMOTED);
	return !is_return && set_class(skb, packet, 0);
}
