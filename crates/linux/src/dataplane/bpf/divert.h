// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Hands the daemon the packets that this node answers itself, and sends what the daemon has made.
//
// A probe is diverted at the egress hook, where routing, NAT and the firewall have had their say.
// Its reply is made to arrive by the same interface, and is then read and forwarded as any other.
#pragma once

#include "detour.h"
#include "envelope.h"
#include "guard.h"
#include "talkers.h"
#include "trust.h"

#define DIVERTED_BYTES (1 << 20)
#define QUERY_GAP MILLISECONDS
#define QUERY_BURST (200 * MILLISECONDS)
#define QUERY_WANTS_TALKERS 1

struct diverted {
	__u32 ifindex;
	// As a reading's timestamp.
	__u32 arrived_ns;
	__u32 len;
	// The index in `asks` of the samples that its sender may see, or UNAVAILABLE.
	__u32 ask;
	// The frame's destination and source.
	__u8 macs[2 * MAC_LEN];
	__u8 packet[MAX_ENVELOPED_LEN];
};

// Makes the type known to the Rust side.
const volatile struct diverted *diverted_type;

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, DIVERTED_BYTES);
} diversions SEC(".maps");

static __u64 queries_spent_until;

// What this node may do for a probe that has just arrived.
__noinline int grants_for(struct __sk_buff *skb, const struct packet *probe)
{
	struct address source;

	if (!probe || !policy().has_grants || !load_end(skb, false, &source))
		return 0;
	bool asks = handling_of(skb, probe) & HANDLING_ANSWER;
	return (asks && is_granted(&source, GRANT_ANSWER) ? GRANT_ANSWER : 0) |
	       (is_granted(&source, GRANT_TALKERS) ? GRANT_TALKERS : 0);
}

// Notes them for the egress hook. A probe whose hop limit ends here has to get that far.
__noinline int note_grants(struct __sk_buff *skb, struct packet *probe)
{
	if (!probe)
		return 0;
	struct detour *detour = is_on_detour(skb) ? detour_of(skb, probe) : NULL;
	if (!detour)
		detour = begin_detour(skb, probe);
	detour->grants = probe->grants;
	detour->expires = probe->grants & GRANT_ANSWER && probe->ip.hop_limit == 1;
	if (detour->expires)
		set_hop_limit(skb, probe, 2);
	return 0;
}

static __always_inline bool leads_outside(struct __sk_buff *skb, const struct interface *interface)
{
	return interface->role == ROLE_OUTSIDE ||
	       (interface->role == ROLE_PARENT && is_parents_own(skb, interface, true));
}

// Gives where the word of an extension that names this node is, or 0.
__noinline int naming_this_node(struct __sk_buff *skb, const struct packet *packet, __u32 type)
{
	struct extension head = {};
	__u32 body = packet ? find_extension(skb, packet, type, &head) : 0;

	return head.words && bpf_ntohs(head.value) == settings.node ? (int)body : 0;
}

static __always_inline bool may_query(void)
{
	__u64 now = bpf_ktime_get_ns();

	if (queries_spent_until > now + QUERY_BURST)
		return false;
	queries_spent_until = (queries_spent_until > now ? queries_spent_until : now) + QUERY_GAP;
	return true;
}

// The answer to a relayed query goes on to its destination, so it is that which must be allowed.
__noinline int may_see_talkers(struct __sk_buff *skb, const struct packet *query, __u32 word_at,
			       __u32 grants)
{
	struct extension head = {};
	struct address destination;
	__be32 word = 0;

	if (!query || LOAD(skb, word_at, &word) || !(bpf_ntohl(word) & QUERY_WANTS_TALKERS))
		return false;
	if (!find_extension(skb, query, EXTENSION_RELAY, &head))
		return (grants & GRANT_TALKERS) != 0;
	return load_end(skb, true, &destination) && is_granted(&destination, GRANT_TALKERS);
}

// Gives the verdict.
__noinline int divert(struct __sk_buff *skb, struct packet *packet, __u32 ask)
{
	struct diverted *record = bpf_ringbuf_reserve(&diversions, sizeof(*record), 0);

	count(record ? OUTCOME_DIVERTED : OUTCOME_OVERRUN);
	if (!record)
		return DROP;
	if (FRAME_BITS & FRAME_IPV4)
		close_envelope(skb, packet, false);
	__u64 len = skb->len - IP_AT;
	barrier_var(len);
	if (len > sizeof(record->packet))
		len = sizeof(record->packet);
	record->ifindex = skb->ifindex;
	record->arrived_ns = bpf_ktime_get_tai_ns();
	record->ask = ask;
	record->len = len && !bpf_skb_load_bytes(skb, IP_AT, record->packet, len) ? len : 0;
	if (FRAME_BITS & FRAME_BARE || LOAD(skb, 0, &record->macs))
		__builtin_memset(record->macs, 0, sizeof(record->macs));
	bpf_ringbuf_submit(record, 0);
	return DROP;
}

// Has the frame arrive by its interface if `cb` says so, and else leave by it.
SEC("tc")
int falcon_inject(struct __sk_buff *skb)
{
	bool arrives = skb->cb[0];

	skb->mark = arrives ? settings.own_mark : 0;
	return (int)bpf_clone_redirect(skb, skb->ifindex, arrives ? BPF_F_INGRESS : 0);
}
