// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Learns, at the egress hooks, which queues the monitored traffic meets.
//
// A probe asks for that traffic's packets, and one of them is observed a few times a second. Where
// none come, a copy of a probe in their class takes their place.
#pragma once

#include "search.h"
#include "stamp.h"
#include "steer.h"

// Observes a packet for one of the watches in `stamp`. Gives whether that shows anything here.
__noinline int meet(struct __sk_buff *skb, struct stamp *stamp, __u32 which,
		    const struct interface *interface)
{
	if (!stamp || !interface)
		return false;
	which = within(which, WATCHES_PER_PACKET);
	__u32 index = stamp->watches[which];
	if (index == NO_ENTRY)
		return false;
	struct watch *watch = WATCH(index);
	bool is_traffic = stamp->sighting == SIGHTING_TRAFFIC;
	__u64 now = bpf_ktime_get_coarse_ns();

	if (is_traffic) {
		watch->traffic_seen = now;
		watch->is_of_hosts = which == 1;
	} else if (stamp->sighting == SIGHTING_PROBE
		       ? watch->lower || !interface->is_stacked
		       : watch->traffic_seen + TRAFFIC_MEMORY > now || is_held_back(watch)) {
		stamp->watches[which] = NO_ENTRY;
		return false;
	}
	if (stamp->sighting == SIGHTING_PROBE)
		return true;
	if (stamp->sighting == SIGHTING_COPY) {
		// Many sources may ask about the same traffic.
		if (watch->confidence && !interface->is_stacked &&
		    now < watch->sampled_at + RECHECK_GAP / 2)
			return false;
		watch->sampled_at = now;
	}
	if (!is_traffic || now >= watch->due) {
		// A search that ends well puts the next one off for longer.
		if (is_traffic)
			watch->due = now + (interface->leaves > 1 ? 1 : RECHECK_GAP);
		if (interface->leaves > 1)
			begin_search(index, interface, is_traffic);
	}
	const struct queue *leaf = queue_at(leaf_of(watch, interface));
	if (leaf && leaf->is_timed) {
		struct counts counts = {};

		stamp->is_lone[which] = note_entry(&watch->timing, skb->len, stamp->entered_at);
		if (leaf->order == ORDER_ARRIVAL)
			stamp->is_lone[which] = read_queue(leaf, &counts) && !counts.depth;
		stamp->positions[which] = watch->timing.entered;
		stamp->is_timed[which] = true;
		stamp->is_awaited = true;
	}
	return interface->leaves > 1 || interface->is_stacked || stamp->is_awaited;
}

// The same for all its watches, after which the packet is followed if there is more to see.
static __always_inline int meet_all(struct __sk_buff *skb, struct stamp *stamp,
				    const struct interface *interface)
{
	if (!interface)
		return false;
	stamp->entered_at = bpf_ktime_get_ns();
	stamp->ifindex = skb->ifindex;
	int is_of_use = meet(skb, stamp, 0, interface) | meet(skb, stamp, 1, interface);
	stamp->descends = interface->is_stacked;
	stamp->is_at_ifb = interface->role == ROLE_IFB;
	// A detour's tag has yet to be read.
	if (is_of_use && (stamp->descends || stamp->is_awaited) && !skb->tc_index)
		add_stamp(skb, stamp, interface);
	return is_of_use;
}

// For a packet that comes down from another interface. Gives false if it is a copy of no more use.
__noinline int observe_below(struct __sk_buff *skb, const struct stamp *above,
			     const struct interface *interface)
{
	struct stamp stamp = {.watches = {NO_ENTRY, NO_ENTRY}};
	__u64 now = bpf_ktime_get_coarse_ns();

	if (!above)
		return true;
	stamp.sighting = above->sighting;
	for (int which = 0; which < WATCHES_PER_PACKET; which++) {
		struct watch *upper = WATCH(above->watches[which]);

		if (above->watches[which] == NO_ENTRY ||
		    upper->id != mix(upper->traffic, above->ifindex))
			continue;
		upper->lower = skb->ifindex;
		stamp.watches[which] = find_watch(upper->traffic, skb->ifindex, true, now);
	}
	return meet_all(skb, &stamp, interface) || stamp.sighting != SIGHTING_COPY;
}

static __always_inline void note_shaper(__u32 index, __u32 shaper, __u64 now)
{
	if (index == NO_ENTRY || !shaper)
		return;
	WATCH(index)->shaper = shaper;
	WATCH(index)->shaper_seen = now;
}

// For any other packet that is not Falcon's. `shaper` is the IFB that it has come through, or 0.
__noinline int observe_traffic(struct __sk_buff *skb, const struct interface *interface,
			       __u32 shaper)
{
	struct stamp stamp = {.sighting = SIGHTING_TRAFFIC, .watches = {NO_ENTRY, NO_ENTRY}};
	struct ipv6 ip;
	__u32 ports_at = 0;
	__be32 ports = 0;

	if (!load_any_header(skb, &ip, &ports_at))
		return 0;
	__u32 class = class_in(ip.version_class_label);
	volatile __u16 *arming = arming_of(arming_word(&ip), class, skb->ifindex);
	__u32 holder = *arming;
	if (!holder)
		return 0;
	__u64 now = bpf_ktime_get_coarse_ns();
	__u64 hosts = digest_of_hosts(ip.source, ip.destination);
	stamp.watches[1] = find_watch(mix(hosts, class), skb->ifindex, false, now);
	if (ports_at && !LOAD(skb, ports_at, &ports))
		stamp.watches[0] =
		    find_watch(mix(hosts, flow_selector(ip.next_header, ports) | class),
			       skb->ifindex, false, now);
	note_shaper(stamp.watches[0], shaper, now);
	note_shaper(stamp.watches[1], shaper, now);
	if (stamp.watches[0] != NO_ENTRY || stamp.watches[1] != NO_ENTRY)
		meet_all(skb, &stamp, interface);
	if (!wants_packets(WATCH(holder - 1), now))
		*arming = 0;
	return 0;
}

static __always_inline struct hosts hosts_of_envelope(const struct envelope *outer)
{
	struct ipv6 ip;

	map_header(&outer->ip, &ip);
	return (struct hosts){digest_of_hosts(ip.source, ip.destination), arming_word(&ip)};
}

// The index of a probe's source, which is added if it is new, or NO_ENTRY. Leaves the probe's final
// destination in `last_segment`, and sets its `hosts`.
__noinline int source_of(struct __sk_buff *skb, struct packet *probe)
{
	__u8 protocol = 0;
	__be32 ports = 0;
	__be16 port;

	if (!probe || (!probe->option.marks && handling_of(skb, probe) & HANDLING_REFLECT))
		return NO_ENTRY;
	__u32 at = probe->header_end;
	__u8 next_header = probe->option.next_header;
	if (next_header != NEXT_ROUTING) {
		__builtin_memcpy(&probe->last_segment, probe->ip.destination, SEGMENT_LEN);
	} else if (parse_srh(skb, probe) == WELL_FORMED) {
		at += extension_len(probe->srh.header_units);
		next_header = probe->srh.next_header;
	} else {
		return NO_ENTRY;
	}
	bool follows = next_header == NEXT_DESTINATION_OPTIONS;
	if (LOAD(skb, at + (follows ? FOLLOW_PORTS_AT : 0), &port))
		return NO_ENTRY;
	__u64 now = bpf_ktime_get_coarse_ns();
	__u64 hosts = digest_of_hosts(probe->ip.source, probe->last_segment.words);
	const struct detour *detour = is_on_detour(skb) ? detour_of(skb, probe) : NULL;
	__be32 first_word = detour ? detour->version_class_label : probe->ip.version_class_label;
	__u32 index =
	    find_source(source_id(hosts, probe->option.monitored, port, first_word), true, now);
	if (index == NO_ENTRY)
		return NO_ENTRY;

	struct source *source = SOURCE(index);
	bool has_flow = find_flow(skb, probe, &protocol, &ports);
	probe->hosts = FRAME_BITS & FRAME_IPV4 ? hosts_of_envelope(&probe->outer)
					       : (struct hosts){hosts, arming_word(&probe->ip)};
	if (!source->copy_gap) {
		source->arriving = probe->hosts;
		source->leaving = probe->hosts;
		source->class = probe->option.monitored;
		source->copy_gap = RESTING_GAP;
	}
	source->used_at = now;
	source->flow = has_flow ? flow_selector(protocol, ports) : 0;
	source->is_in_band = has_flow && !follows;
	return (int)index;
}

// Has the egress hook of an interface look out for a watch's packets, if it wants any.
__noinline int arm(__u32 word, __u32 class, __u32 ifindex, __u32 index)
{
	__u64 now = bpf_ktime_get_coarse_ns();

	if (index == NO_ENTRY || !wants_packets(WATCH(index), now))
		return 0;
	volatile __u16 *arming = arming_of(word, class, ifindex);
	if (!*arming || !wants_packets(WATCH(*arming - 1), now))
		*arming = index + 1;
	hold_attention(&attention.is_armed, now);
	return 0;
}

// A filter that goes by offsets takes a probe's extension headers for its ports. One that travels
// in the monitored class should wait where that traffic does, and a priority names the class.
__noinline int join_traffic(struct __sk_buff *skb, const struct interface *interface, __u32 index,
			    __u64 now)
{
	const struct watch *watch = WATCH(index);

	if (!interface || interface->leaves == 1 || watch->traffic_seen + TRAFFIC_MEMORY <= now)
		return 0;
	const struct queue *leaf = queue_at(leaf_of(watch, interface));
	// Other qdiscs, and those under this interface, would take the priority for one of their
	// own.
	if (leaf && leaf->address && leaf->order == ORDER_ARRIVAL && !interface->is_stacked)
		skb->priority = leaf->parent;
	return 0;
}

enum fate { FATE_QUEUED, FATE_COPY, FATE_DIVERTED };

// For a probe, or a copy of one. Gives false if it is a copy of no more use.
__noinline int observe_probe(struct __sk_buff *skb, struct packet *probe,
			     const struct interface *interface, __u32 fate)
{
	struct stamp stamp = {.watches = {NO_ENTRY, NO_ENTRY}};
	bool is_copy = fate == FATE_COPY;
	__u32 index = source_of(skb, probe);

	if (!probe || !interface || index == NO_ENTRY)
		return !is_copy;
	struct source *source = SOURCE(index);
	__u64 now = bpf_ktime_get_coarse_ns();
	__u32 class = probe->option.monitored;
	if (interface->role == ROLE_IFB) {
		// The filter that sends packets here may treat the monitored class otherwise.
		if (!is_copy && class_of(probe) != class)
			return true;
		source->arriving = probe->hosts;
		source->shaper = skb->ifindex;
		source->shaper_seen = now;
	} else {
		// The router may have remarked it, and then does the same to the traffic.
		if (is_copy)
			source->class = class_of(probe);
		class = source->class;
		source->leaving = probe->hosts;
		source->is_forwarded = true;
	}
	stamp.sighting = is_copy					   ? SIGHTING_COPY
			 : class_of(probe) == class && fate == FATE_QUEUED ? SIGHTING_SAMPLE
									   : SIGHTING_PROBE;

	index = find_watch(mix(probe->hosts.digest, source->flow | class), skb->ifindex, true, now);
	if (index == NO_ENTRY)
		return !is_copy;
	arm(probe->hosts.arming, class, skb->ifindex, index);
	// Its filter may pass the probes by, and yet not the traffic.
	__u32 shaper = interface->role == ROLE_IFB ? 0 : shaper_of(source, WATCH(index), now);
	if (shaper)
		arm(source->arriving.arming, probe->option.monitored, shaper,
		    find_watch(mix(source->arriving.digest, source->flow | probe->option.monitored),
			       shaper, true, now));
	if (stamp.sighting == SIGHTING_SAMPLE) {
		join_traffic(skb, interface, index, now);
		if (now < source->sampled_at + source->copy_gap / 2)
			stamp.sighting = SIGHTING_PROBE;
		else if (interface->role != ROLE_IFB)
			source->sampled_at = now;
	}
	stamp.watches[0] = index;
	return meet_all(skb, &stamp, interface) || !is_copy;
}

// The index of the leaf that this very packet of Falcon's is about to join, or 0.
static __always_inline int own_leaf(struct __sk_buff *skb, const struct packet *packet,
				    const struct interface *interface)
{
	struct counts link = {};

	if (!packet || !interface)
		return 0;
	__u32 class = class_of(packet);
	if (interface->named[class])
		return (int)interface->named[class];
	if (interface->leaves == 1)
		return (int)interface->link + 1;
	if (!read_queue(queue_at(interface->link), &link) || !link.depth)
		return 0;

	__u64 now = bpf_ktime_get_coarse_ns();
	__u64 hosts = digest_of_hosts(packet->ip.source, packet->ip.destination);
	__u64 selector = SELECTS_OWN | (__u64)packet->option.next_header << 8 | class;
	__u32 index = find_watch(mix(hosts, selector), skb->ifindex, true, now);
	if (index == NO_ENTRY)
		return 0;
	if (now >= WATCH(index)->due)
		begin_search(index, interface, true);
	return (int)leaf_of(WATCH(index), interface);
}
