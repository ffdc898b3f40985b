#include "compiler/targets/nvidia/pipes/descriptors.h"

namespace jitattn::nvidia {

ptx::Descriptor Descriptor(const SharedTile& shared, int row, int byte) {
  const int64_t width = shared.panel_bytes();
  const int64_t swizzle = width == 128 ? 1 : width == 64 ? 2 : 3;
  const int64_t between_panels = shared.rows * width / 16;
  const int64_t between_eight_rows = 8 * width / 16;
  const int offset = (byte / width * shared.rows + row) * width + byte % width;
  // All in 16-byte units, and no sum carries out of the address's field.
  return {shared.address >> 4,
          offset / 16 | between_panels << 16 | between_eight_rows << 32 | swizzle << 62};
}

ptx::Descriptor DescriptorAt(const SharedTile& shared, bool rows_are_depth, int k) {
  return rows_are_depth ? Descriptor(shared, k * kStepBytes / SizeOf(shared.dtype), 0)
                        : Descriptor(shared, 0, k * kStepBytes);
}

}  // namespace jitattn::nvidia
