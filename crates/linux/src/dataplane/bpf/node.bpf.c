// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The transit role on tcx. `falcon_proto::transit` is the twin, and tests compare their bytes.

#include "end_x.h"
#include "extension.h"
#include "neighbours.h"
#include "packet.h"
#include "police.h"
#include "reading.h"
#include "seal.h"
#include "steer.h"
#include "trust.h"

#define NEXT_PROGRAM (-1)
#define DROP 2
#define PACKET_HOST 0

// F1. Routing comes later, so the egress program adds the egress interface.
static __always_inline enum outcome record(struct __sk_buff *skb, struct packet *packet,
					   const struct interface *arrival)
{
	__be16 mark = bpf_htons(learn_neighbour(skb->ifindex, arrival->id, &packet->frame));
	__u8 hop_limit = packet->ip.hop_limit ? packet->ip.hop_limit - 1 : 0;
	struct hop hop = {hop_limit_and_node(hop_limit), bpf_htons(arrival->id), UNKNOWN_INTERFACE};
	__u8 notices = notices_for(skb, IPV6_AT + offsetof(struct ipv6, destination));
	__u8 capabilities = packet->option.capabilities | notices;

	if (notices && STORE(skb, CAPABILITIES_AT, &capabilities))
		return OUTCOME_NO_MEMORY;
	if (!mark)
		return OUTCOME_NEIGHBOURS_FULL;
	if (packet->option.marks) {
		enum outcome outcome = add_entry(skb, packet, &hop, HOP_WORDS, OUTCOME_RECORDED);
		if (outcome != OUTCOME_RECORDED)
			return outcome;
		STORE(skb, mark_at(free_words(packet)), &mark);
		record_sid(skb, packet, bpf_ntohs(mark));
	}
	capabilities &= ALL_CAPABILITIES | ALL_NOTICES | (policy().has_keys ? CAPABILITY_SEAL : 0);
	STORE(skb, CAPABILITIES_AT, &capabilities);
	if (!(capabilities & NOTICE_RESTRICTED))
		record_passing(skb, packet, hop_limit);
	return packet->option.marks ? OUTCOME_RECORDED : OUTCOME_UNRECORDED;
}

static __always_inline bool is_local_sid(const struct ipv6 *ip)
{
	return bpf_ntohl(ip->destination[0]) == settings.block &&
	       bpf_ntohl(ip->destination[1]) >> 16 == settings.node;
}

static __noinline int arrive(struct __sk_buff *skb)
{
	struct packet packet = {};
	__u32 departure = 0;

	// A switch floods frames that are meant for other routers on the LAN.
	if (skb->pkt_type != PACKET_HOST)
		return NEXT_PROGRAM;
	enum outcome outcome = parse(skb, &packet);
	const struct interface *arrival = interface_of(skb->ifindex);
	// A group address as the source would send P' to the whole LAN.
	if (outcome == NOT_OURS || !arrival || packet.frame.source[0] & 1)
		return NEXT_PROGRAM;

	bool is_for_us = is_local_sid(&packet.ip);
	if (outcome == WELL_FORMED && packet.option.kind == KIND_PROBE) {
		count(record(skb, &packet, arrival));
		int verdict = steer(skb, &packet, arrival);
		return verdict == NOT_STEERED ? NEXT_PROGRAM : verdict;
	}
	if (outcome == WELL_FORMED && !is_for_us)
		return NEXT_PROGRAM;
	if (outcome == WELL_FORMED)
		outcome = end_x(skb, &packet, arrival, &departure);
	count(outcome);
	if (departure == BY_ROUTE)
		return NEXT_PROGRAM;
	if (departure)
		return (int)bpf_redirect(departure, 0);
	return is_for_us ? DROP : NEXT_PROGRAM;
}

static __always_inline void record_departure(struct __sk_buff *skb, const struct packet *packet,
					     const struct interface *departure)
{
	__be16 egress = bpf_htons(departure->id);

	// The router's own kernel may have added a stock entry after ours.
	for (__u32 age = 0; age < 2; age++) {
		__u32 word = free_words(packet) + HOP_WORDS * age;
		struct hop hop;
		__be16 mark = 0;

		if (word >= HOP_WORDS * packet->option.marks ||
		    LOAD(skb, word_at(packet, word), &hop) || LOAD(skb, mark_at(word), &mark))
			return;
		if (mark && hop.egress == UNKNOWN_INTERFACE &&
		    hop.hop_limit_and_node == hop_limit_and_node(packet->ip.hop_limit)) {
			STORE(skb, word_at(packet, word) + offsetof(struct hop, egress), &egress);
			return;
		}
	}
}

// Notes the queuing that this very packet is about to meet, for the source's baseline (F22).
static __always_inline void add_wait(struct __sk_buff *skb, const struct packet *packet,
				     const struct interface *departure)
{
	__u32 index = departure->classes[class_of(packet)].waits_in;
	struct queue_state state = {};
	__u64 waited = 0;

	// A seal covers the sum.
	if (index >= MAX_QUEUES || find_seal(skb, packet))
		return;
	state.queue = &departure->queues[index];
	if (!read_queue(device_of(skb), state.queue, &state.counts) ||
	    !queue_delay(&state, &waited) || !waited)
		return;
	waited += bpf_ntohl(packet->option.waited);
	__be32 sum = bpf_htonl(waited < UNAVAILABLE ? waited : UNAVAILABLE);
	STORE(skb, OPTION_AT + offsetof(struct falcon_option, waited), &sum);
}

static __noinline int depart(struct __sk_buff *skb)
{
	struct packet packet = {};

	enum outcome outcome = parse(skb, &packet);
	if (outcome == NOT_OURS && quotes_to_anonymous(skb)) {
		count(OUTCOME_QUOTE_WITHHELD);
		return DROP;
	}
	const struct interface *departure = interface_of(skb->ifindex);
	// A source or receiver on this machine accounts for its own packets.
	if (outcome == NOT_OURS || !departure || !skb->ingress_ifindex)
		return NEXT_PROGRAM;
	bool is_well_formed = outcome == WELL_FORMED;
	if (is_well_formed && packet.option.kind == KIND_PROBE) {
		restore_class(skb, &packet);
		record_departure(skb, &packet, departure);
		doubt_member(skb, &packet, departure);
	}
	bool is_return = is_well_formed && packet.option.kind == KIND_RETURN;
	// A host can write a P' of its own, for the SIDs of other nodes.
	if (is_return &&
	    tells_too_much(skb, &packet, IPV6_AT + offsetof(struct ipv6, destination))) {
		count(OUTCOME_WITHHELD);
		return DROP;
	}
	if (!police(skb, &packet, is_return, departure))
		return DROP;
	if (is_well_formed)
		add_wait(skb, &packet, departure);
	return NEXT_PROGRAM;
}

SEC("tcx/ingress")
int falcon_ingress(struct __sk_buff *skb)
{
	note_hash(skb);
	return may_be_ours(skb, false) ? arrive(skb) : NEXT_PROGRAM;
}

SEC("tcx/egress")
int falcon_egress(struct __sk_buff *skb)
{
	return may_be_ours(skb, true) ? depart(skb) : NEXT_PROGRAM;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
