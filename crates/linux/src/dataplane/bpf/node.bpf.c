// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The transit role on tcx. `falcon_proto::transit` is the twin, and tests compare their bytes.

#include "aggregate.h"
#include "extension.h"
#include "neighbours.h"
#include "packet.h"
#include "reading.h"
#include "steer.h"
#include "udp_trace.h"

#define NEXT_PROGRAM (-1)
#define DROP 2
#define PACKET_HOST 0
#define SEGMENT_LEN 16
// In place of an ifindex: the kernel routes the packet.
#define BY_ROUTE UNAVAILABLE

// F1. Routing comes later, so the egress program adds the egress interface.
static __always_inline enum outcome record(struct __sk_buff *skb, struct packet *packet,
					   const struct interface *arrival)
{
	__be16 mark = bpf_htons(learn_neighbour(skb->ifindex, arrival->id, &packet->frame));
	__u8 hop_limit = packet->ip.hop_limit ? packet->ip.hop_limit - 1 : 0;
	struct hop hop = {hop_limit_and_node(hop_limit), bpf_htons(arrival->id), UNKNOWN_INTERFACE};
	__u8 capabilities = packet->option.capabilities & ALL_CAPABILITIES;

	if (!mark)
		return OUTCOME_NEIGHBOURS_FULL;
	if (packet->option.marks) {
		enum outcome outcome = add_entry(skb, packet, &hop, HOP_WORDS, OUTCOME_RECORDED);
		if (outcome != OUTCOME_RECORDED)
			return outcome;
		STORE(skb, mark_at(free_words(packet)), &mark);
		record_sid(skb, packet, bpf_ntohs(mark));
	}
	STORE(skb, OPTION_AT + offsetof(struct falcon_option, capabilities), &capabilities);
	record_passing(skb, packet, hop_limit);
	return packet->option.marks ? OUTCOME_RECORDED : OUTCOME_UNRECORDED;
}

// RFC 8986 §4.1 with NEXT-CSID (RFC 9800 §4.1.2). On success `packet` has the next destination and
// `srh` its Segments Left, and `skb` has neither yet.
static __always_inline enum outcome next_segment(struct __sk_buff *skb, struct packet *packet,
						 struct srh *srh)
{
	__u32 at = packet->header_end;

	if (packet->option.next_header != NEXT_ROUTING)
		return OUTCOME_BAD_SRH;
	if (at + sizeof(*srh) > packet->end || LOAD(skb, at, srh) ||
	    at + extension_len(srh->header_units) > packet->end)
		return OUTCOME_TRUNCATED;
	__u32 segments = srh->last_entry + 1;
	if (srh->routing_type != ROUTING_TYPE_SRH || 2 * segments > srh->header_units ||
	    srh->segments_left > segments || srh->segments_left == 0)
		return OUTCOME_BAD_SRH;
	__be32 *destination = packet->ip.destination;
	if (destination[2] || destination[3]) {
		destination[1] = destination[2];
		destination[2] = destination[3];
		destination[3] = 0;
		return WELL_FORMED;
	}
	srh->segments_left--;
	if (LOAD(skb, at + sizeof(*srh) + (__u64)SEGMENT_LEN * srh->segments_left,
		 &packet->ip.destination))
		return OUTCOME_TRUNCATED;
	return WELL_FORMED;
}

// F13, then End.X, or End for adjacency 0. The ECN bits stay as they came (F14). Sets `departure`
// if the packet goes on.
static __always_inline enum outcome end_x(struct __sk_buff *skb, struct packet *packet,
					  const struct interface *arrival, __u32 *departure)
{
	__u32 adjacency = bpf_ntohl(packet->ip.destination[1]) & 0xffff;
	__u16 fields = bpf_ntohs(packet->option.fields);
	struct reading_entry entry = {};
	struct reading reading;
	struct srh srh;

	enum outcome outcome = next_segment(skb, packet, &srh);
	if (outcome != WELL_FORMED)
		return outcome;
	if (packet->ip.hop_limit <= 1)
		return OUTCOME_HOP_LIMIT_EXCEEDED;
	const struct neighbour *neighbour = bpf_map_lookup_elem(&neighbours, &adjacency);
	__u64 key = neighbour ? neighbour->key : 0;
	if (!neighbour || (adjacency && !key))
		return OUTCOME_UNKNOWN_ADJACENCY;

	entry.hop =
	    (struct hop){hop_limit_and_node(packet->ip.hop_limit - 1), bpf_htons(arrival->id),
			 adjacency ? bpf_htons(neighbour_interface(key)) : UNKNOWN_INTERFACE};
	read_forward_queue(skb, arrival, packet->option.monitored, fields, &reading);
	__u64 packed = pack_snapshot(&reading, fields, &entry);
	// Bounded by masks that the compiler must keep: the verifier loses what a comparison or a
	// narrow type has shown, once the value is spilled.
	__u64 last = fields >> (FIELD_BITS - 1);
	barrier_var(last);
	__u64 words = (packed - last) % FIELD_BITS + last % 2 + HOP_WORDS + 1;
	barrier_var(words);
	if (packet->option.form == FORM_TRACE)
		outcome = add_entry(skb, packet, &entry, words, OUTCOME_RETURNED);
	else if (packet->option.form == FORM_AGGREGATE)
		outcome = add_to_aggregate(skb, &reading);
	else
		outcome = add_entry_in_udp(skb, packet, &srh, &entry, words);
	if (outcome == OUTCOME_BAD_PAYLOAD || outcome == OUTCOME_BAD_TRACE)
		return outcome;

	if (STORE(skb, packet->header_end + offsetof(struct srh, segments_left),
		  &srh.segments_left))
		return OUTCOME_NO_MEMORY;
	if (!adjacency) {
		STORE(skb, IPV6_AT, &packet->ip);
		*departure = BY_ROUTE;
		return outcome;
	}
	packet->ip.hop_limit--;
	neighbour_mac(key, packet->frame.destination);
	__builtin_memcpy(packet->frame.source, neighbour->own_mac, MAC_LEN);
	STORE(skb, IPV6_AT, &packet->ip);
	bpf_skb_store_bytes(skb, 0, &packet->frame, sizeof(packet->frame), 0);
	*departure = neighbour->ifindex;
	return outcome;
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

	if (index >= MAX_QUEUES)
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

	// A source or receiver on this machine accounts for its own packets.
	if (!skb->ingress_ifindex || parse(skb, &packet) != WELL_FORMED)
		return NEXT_PROGRAM;
	const struct interface *departure = interface_of(skb->ifindex);
	if (!departure)
		return NEXT_PROGRAM;
	if (packet.option.kind == KIND_PROBE) {
		restore_class(skb, &packet);
		record_departure(skb, &packet, departure);
		doubt_member(skb, &packet, departure);
	}
	add_wait(skb, &packet, departure);
	return NEXT_PROGRAM;
}

SEC("tcx/ingress")
int falcon_ingress(struct __sk_buff *skb)
{
	note_hash(skb);
	return may_be_ours(skb) ? arrive(skb) : NEXT_PROGRAM;
}

SEC("tcx/egress")
int falcon_egress(struct __sk_buff *skb)
{
	return may_be_ours(skb) ? depart(skb) : NEXT_PROGRAM;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
