/* Instructions that come too soon after another. `checks/static` finds them in a kernel's code, and
 * this reports those that a wave runs. */
#include "checks.h"

static void instruction(const rukh_view *v, const void *note) {
  const rukh_facts *facts = note;
  if (!facts->hazard) return;
  const rukh_hazard *hazard = (const rukh_hazard *)((const char *)facts + facts->hazard);
  uint32_t lane = first_active_lane(v);
  rukh_finding finding = {.kind = hazard->kind,
                          .here = side_of(v, facts->place, lane, RUKH_READS),
                          .other = side_of(v, hazard->cause, lane, RUKH_WRITES),
                          .memory = RUKH_IN_REGISTER};
  memcpy(finding.text, hazard->text, sizeof finding.text);
  report(v, finding);
}

rukh_observer hazard_check = {.instruction = instruction};
