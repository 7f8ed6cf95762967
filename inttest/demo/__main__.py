"""`./dev demo`"""

import argparse
import sys

from inttest.harness import Lab

from . import kubernetes, power_cut


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev demo")
    parser.add_argument("--kubernetes", action="store_true",
                        help="restart real API servers under kubectl, instead of cutting power")
    story = kubernetes if parser.parse_args().kubernetes else power_cut
    try:
        with Lab() as lab:
            story.show(lab)
    except (AssertionError, OSError) as error:
        print(f"The demo failed: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    print("\nAll is stopped and removed. This machine's own network was never touched.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
