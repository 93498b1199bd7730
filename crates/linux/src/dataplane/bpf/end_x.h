// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a node does with a reply for one of its SIDs.
#pragma once

#include "aggregate.h"
#include "firewall.h"
#include "seal.h"
#include "share.h"
#include "trust.h"
#include "udp_trace.h"

// In a per-CPU map, to stay within BPF's 512-byte stack.
struct scratch {
	struct reading_entry entry;
	struct reading reading;
	struct stages stages;
	struct booking booking;
};

MAP(scratches, PERCPU_ARRAY, 1, __u32, struct scratch, 0);

// RFC 8986 §4.1 with NEXT-CSID (RFC 9800 §4.1.2). On success `packet` has the next destination and
// `srh` its Segments Left, and `skb` has neither yet.
static __always_inline enum outcome next_segment(struct __sk_buff *skb, struct packet *packet,
						 struct srh *srh)
{
	__u32 at = packet->header_end;

	if (!srh->segments_left)
		return OUTCOME_BAD_SRH;
	__be32 *destination = packet->ip.destination;
	if (destination[2]) {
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

// Adds the reading to the reply's aggregate (F18). A seal is renewed only if it was intact.
static __always_inline int aggregate(struct __sk_buff *skb, const struct reading *reading,
				     __u32 capabilities, __u32 seal, __u32 queue)
{
	int before = seal ? tag_aggregate(skb, seal, false, 0) : OUTCOME_RETURNED;
	int added = add_to_aggregate(
	    skb, reading, capabilities & NOTICE_ANONYMOUS ? ANONYMOUS_NODE : settings.node);
	if (!seal || added != OUTCOME_RETURNED)
		return added;
	return before == OUTCOME_RETURNED ? tag_aggregate(skb, seal, true, trail_step(queue))
					  : before;
}

// Fills `scratch->reading` from the monitored traffic's queues. Returns the index of the probe's
// source, or NO_ENTRY.
__noinline int read_for(struct __sk_buff *skb, const struct packet *reply, __u32 srh_len,
			struct scratch *scratch)
{
	__u32 index = NO_ENTRY;
	__be16 port;

	if (!reply || !scratch)
		return NO_ENTRY;
	scratch->stages.now = bpf_ktime_get_coarse_ns();
	scratch->stages.class = reply->option.monitored;
	if (!LOAD(skb, reply->header_end + srh_len + sizeof(port), &port)) {
		__u64 hosts = digest_of_hosts(reply->last_segment.words, reply->ip.source);

		index = find_source(
		    source_id(hosts, reply->option.monitored, port, reply->ip.version_class_label),
		    false, 0);
	}
	read_stages(&scratch->stages, skb->ifindex, index);
	fill_reading(&scratch->stages, bpf_ntohs(reply->option.fields), &scratch->reading);
	if (bpf_ntohs(reply->option.fields) & FIELD_SHARE && reply->option.form != FORM_AGGREGATE)
		add_share(skb, reply, &scratch->stages, &scratch->booking, &scratch->reading);
	return (int)index;
}

// Sends on a reply that has its next destination in `packet`. Gives a verdict.
__noinline int send_on(struct __sk_buff *skb, struct packet *packet,
		       const struct interface *arrival, __u32 adjacency, __u32 index)
{
	const struct neighbour *neighbour = bpf_map_lookup_elem(&neighbours, &(__u32){adjacency});

	if (!packet || !arrival || !neighbour)
		return DROP;
	if (!adjacency)
		return STORE(skb, IPV6_AT, &packet->ip) ? DROP : NEXT_PROGRAM;
	// IPv4 is seldom without NAT or a firewall.
	bool has_firewall = FRAME_BITS & FRAME_IPV4 ||
			    may_be_stopped(skb, arrival->routed_as, neighbour->ifindex) ||
			    is_refused_by_route(skb, packet, arrival);
	// A packet that has come out of a tunnel also needs the kernel, to give it a frame.
	if (FRAME_BITS & FRAME_BARE || has_firewall) {
		bool is_expected = index != NO_ENTRY && SOURCE(index)->adjacency == adjacency &&
				   !SOURCE(index)->is_in_band;
		bool may_cross = is_expected || !has_firewall;

		return enter_firewall(skb, packet, arrival, adjacency, may_cross) ? NEXT_PROGRAM
										  : DROP;
	}
	packet->ip.hop_limit--;
	if (STORE(skb, IPV6_AT, &packet->ip) || !address_to(skb, neighbour))
		return DROP;
	return (int)bpf_redirect(neighbour->ifindex, 0);
}

// Adds this node's reading to the reply (F13), then does End.X, or End for adjacency 0. The ECN
// bits stay as they came (F14). Sets `verdict` if the packet goes on.
static __always_inline enum outcome end_x(struct __sk_buff *skb, struct packet *packet,
					  const struct interface *arrival, int *verdict)
{
	__u32 adjacency = bpf_ntohl(packet->ip.destination[1]) & 0xffff;
	__u16 fields = bpf_ntohs(packet->option.fields);
	__u32 only = 0;
	struct scratch *scratch = bpf_map_lookup_elem(&scratches, &only);
	struct srh srh = packet->srh;

	if (!scratch)
		return OUTCOME_NO_MEMORY;
	struct reading_entry *entry = &scratch->entry;
	struct reading *reading = &scratch->reading;
	enum outcome outcome = next_segment(skb, packet, &srh);
	if (outcome != WELL_FORMED)
		return outcome;
	if (packet->ip.hop_limit <= 1)
		return OUTCOME_HOP_LIMIT_EXCEEDED;
	if (tells_too_much(skb, packet, packet->header_end + sizeof(srh)))
		return OUTCOME_WITHHELD;
	const struct neighbour *neighbour = bpf_map_lookup_elem(&neighbours, &adjacency);
	__u64 key = neighbour ? neighbour->key : 0;
	if (!neighbour || (adjacency && !key))
		return OUTCOME_UNKNOWN_ADJACENCY;

	entry->hop =
	    (struct hop){hop_limit_and_node(packet->ip.hop_limit - 1), bpf_htons(arrival->id),
			 adjacency ? bpf_htons(neighbour_interface(key)) : UNKNOWN_INTERFACE};
	__u32 source = read_for(skb, packet, extension_len(srh.header_units), scratch);
	__u64 packed = pack_snapshot(reading, fields, entry);
	// Bounded by masks that the compiler must keep: the verifier loses what a comparison or a
	// narrow type has shown, once the value is spilled.
	__u64 last = fields >> (FIELD_BITS - 1);
	barrier_var(last);
	__u64 words = (packed - last) % FIELD_BITS + last % 2 + HOP_WORDS + 1;
	barrier_var(words);
	__u32 seal = find_seal(skb, packet);
	if (packet->option.form == FORM_TRACE)
		outcome = add_entry(skb, packet, entry, words, OUTCOME_RETURNED);
	else if (packet->option.form == FORM_AGGREGATE)
		outcome = aggregate(skb, reading, packet->option.capabilities, seal, arrival->id);
	else
		outcome = add_entry_in_udp(skb, packet, &srh, entry, words);
	if (seal && outcome == OUTCOME_RETURNED && packet->option.form != FORM_AGGREGATE)
		outcome = seal_entry(skb, seal, entry, words);
	if (outcome == OUTCOME_BAD_PAYLOAD || outcome == OUTCOME_BAD_TRACE)
		return outcome;

	if (STORE(skb, packet->header_end + offsetof(struct srh, segments_left),
		  &srh.segments_left))
		return OUTCOME_NO_MEMORY;
	if (packet->option.capabilities & NOTICE_ANONYMOUS)
		erase_segments(skb, packet->header_end + sizeof(srh), srh.segments_left + 1,
			       srh.last_entry);
	*verdict = send_on(skb, packet, arrival, adjacency, source);
	return outcome;
}

// Swaps a reply's destination and its last segment where nothing has a route to the SID block,
// or undoes that. `falcon_wire::tunnel` is the twin.
__noinline int swap_destination(struct __sk_buff *skb, struct packet *reply)
{
	struct address destination;

	if (!reply)
		return 0;
	__builtin_memcpy(&destination, reply->ip.destination, sizeof(destination));
	__builtin_memcpy(reply->ip.destination, &reply->last_segment, sizeof(destination));
	reply->last_segment = destination;
	reply->srh.tag = bpf_ntohs(reply->srh.tag) == SWAPPED_TAG ? 0 : bpf_htons(SWAPPED_TAG);
	if (!STORE_BYTES(skb, reply->header_end, &reply->srh, SRH_HEAD_LEN))
		STORE(skb, DESTINATION_AT, &reply->ip.destination);
	return 0;
}
