// SPDX-License-Identifier: MIT OR GPL-2.0-only
#pragma once

#define MAP(name, kind, entries, key_type, value_type, flags) \
	struct { \
		__uint(type, BPF_MAP_TYPE_##kind); \
		__uint(max_entries, entries); \
		__uint(map_flags, flags); \
		__type(key, key_type); \
		__type(value, value_type); \
	} name SEC(".maps")
