#include "spec/change.h"
#include "spec/kept.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *saved = json_loadb((const char *)data, size, 0, NULL);
    struct spec *spec, *kept;

    if (spec_new(&spec, SPEC_CONTROLLER) < 0)
        return 0;
    if (spec_load_kept(&kept, spec, saved, NULL) == 0) {
        json_auto_t *differences = spec_differences(spec, kept);

        assert(differences);
        spec_free(kept);
    }
    spec_free(spec);
    return 0;
}
