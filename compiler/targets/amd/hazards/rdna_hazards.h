// The dependencies that RDNA hardware does not check, in waves of 32.
//
//   A WMMA multiplies the result of the WMMA before   RDNA3.5 guide 7.9.1, RDNA4 guide 7.12.1
//   A new value of an SGPR that a VALU has read       RDNA4 guide 5.7, and AMDGPUWaitSGPRHazards
//   A transcendental's result, on gfx1100 to gfx1103  GCNHazardRecognizer::fixVALUTransUseHazard
//   v_permlane straight after v_cmpx                  GCNHazardRecognizer::fixVcmpxPermlaneHazards
//
// s_nop mends none of them.
#pragma once

#include <span>

#include "compiler/targets/amd/chips.h"
#include "compiler/targets/amd/hazards/control_flow.h"

namespace jitattn::amd {

void MendRdnaHazards(const Chip& chip, std::span<Node> nodes);

}  // namespace jitattn::amd
