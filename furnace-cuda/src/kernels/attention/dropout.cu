// Whether a weight survives. It is the hash of the primitive's definition, in `furnace-core`.
INLINE bool is_kept(u32 seed, u32 key, u32 threshold) {
    u32 x = seed + key;
    x = (x ^ x >> 16) * 0x85ebca6bu;
    return (x ^ x >> 13) * 0xc2b2ae35u >= threshold;
}

