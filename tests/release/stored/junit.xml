<?xml version="1.0" encoding="utf-8"?>
<testsuites tests="83" failures="5" errors="4" skipped="11">
  <testsuite name="kernelgate" tests="83" failures="5" errors="4" skipped="11">
    <properties>
      <property name="summary" value="SUMMARY 19 kernels: 16 pass gates 1-4, 2 fail, 2 known findings; 7 controls: 5 red as planted, 1 missed; 1 limit problems; on CPU (emulated sm_90); 1 kernels not run; 43 cases not run; 1 controls not run; 20 cases refused by a launcher; 39 waived checks (extremes, nonfinite, rows, over_cap, permute); 1 vacuous checks (bound); 4 assumptions (sum_bits=13, tanh=approx); 4 stated tolerances (atol=1e-06 rtol=1e-06, ulp=1.0)" />
      <property name="device" value="CPU (emulated sm_90)" />
      <property name="seed" value="0" />
      <property name="kernelgate" value="0.1.0" />
      <property name="contract" value="contract.yaml" />
      <property name="commit" value="none" />
      <property name="arch" value="sm_90" />
      <property name="driver" value="none" />
      <property name="compiler" value="NVRTC 13.5" />
    </properties>
    <testcase classname="fields/scale" name="gate1-reference">
      <system-out>fields/scale: not run: 18 cases (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/scale" name="gate2-identity">
      <system-out>fields/scale: not run: 18 cases (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/scale" name="gate3-untouched">
      <system-out>fields/scale: not run: 18 cases (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/scale" name="gate4-scale">
      <system-out>fields/scale: not run: wide
fields/scale: not run: 18 cases (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/scale-from-python" name="gate1-reference">
      <system-out>fields/scale-from-python: waived: extremes; waived: nonfinite
fields/scale-from-python: not run: 1 case (they need a GPU)
fields/scale-from-python: its launcher refused 20 cases</system-out>
    </testcase>
    <testcase classname="fields/scale-from-python" name="gate2-identity">
      <system-out>fields/scale-from-python: waived: rows
fields/scale-from-python: not run: 1 case (they need a GPU)
fields/scale-from-python: its launcher refused 20 cases</system-out>
    </testcase>
    <testcase classname="fields/scale-from-python" name="gate3-untouched">
      <system-out>fields/scale-from-python: not run: 1 case (they need a GPU)
fields/scale-from-python: its launcher refused 20 cases</system-out>
    </testcase>
    <testcase classname="fields/scale-from-python" name="gate4-scale">
      <system-out>fields/scale-from-python: waived: over_cap; not run: wide
fields/scale-from-python: not run: 1 case (they need a GPU)
fields/scale-from-python: its launcher refused 20 cases</system-out>
    </testcase>
    <testcase classname="fields/routed" name="gate1-reference">
      <system-out>fields/routed: not run: 1 case (they need a GPU)
fields/routed: assumes sum_bits=13
fields/routed: assumes tanh=approx</system-out>
    </testcase>
    <testcase classname="fields/routed" name="gate2-identity">
      <system-out>fields/routed: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/routed" name="gate3-untouched">
      <system-out>fields/routed: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/routed" name="gate4-scale">
      <system-out>fields/routed: waived: over_cap; not run: wide
fields/routed: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/routed-shard" name="gate1-reference">
      <system-out>fields/routed-shard: waived: extremes; waived: nonfinite
fields/routed-shard: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/routed-shard" name="gate2-identity">
      <system-out>fields/routed-shard: waived: rows
fields/routed-shard: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/routed-shard" name="gate3-untouched">
      <system-out>fields/routed-shard: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/routed-shard" name="gate4-scale">
      <system-out>fields/routed-shard: waived: over_cap; not run: wide
fields/routed-shard: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/in-place" name="gate1-reference">
      <system-out>fields/in-place: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/in-place" name="gate2-identity">
      <system-out>fields/in-place: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/in-place" name="gate3-untouched">
      <system-out>fields/in-place: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/in-place" name="gate4-scale">
      <skipped type="known" message="over_cap: its rows are on grid y">KNOWN fields/in-place: over_cap (gate 4)
  known: its rows are on grid y
  case: rows=131077; dense values; seed 0
  twice (grid (1, 131077, 1), block (1, 1, 1)) was refused: grid y is 131,077, and the limit is 65,535
  rerun: kernelgate run --contract contract.yaml --set fields --only in-place --check over_cap --backend cpu --seed 0 --case f5a79e041c</skipped>
      <system-out>fields/in-place: not run: wide
fields/in-place: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/within-tolerance" name="gate1-reference">
      <system-out>fields/within-tolerance: waived: extremes; waived: nonfinite
fields/within-tolerance: states the tolerance atol=1e-06
fields/within-tolerance: states the tolerance rtol=1e-06</system-out>
    </testcase>
    <testcase classname="fields/within-tolerance" name="gate2-identity" />
    <testcase classname="fields/within-tolerance" name="gate3-untouched" />
    <testcase classname="fields/within-tolerance" name="gate4-scale">
      <skipped type="skipped" message="no check of this gate applies" />
    </testcase>
    <testcase classname="fields/within-ulps" name="gate1-reference">
      <system-out>fields/within-ulps: waived: extremes; waived: nonfinite
fields/within-ulps: states the tolerance ulp=1.0</system-out>
    </testcase>
    <testcase classname="fields/within-ulps" name="gate2-identity" />
    <testcase classname="fields/within-ulps" name="gate3-untouched" />
    <testcase classname="fields/within-ulps" name="gate4-scale">
      <skipped type="skipped" message="no check of this gate applies" />
    </testcase>
    <testcase classname="types/plain" name="gate1-reference">
      <system-out>types/plain: waived: extremes; waived: nonfinite</system-out>
    </testcase>
    <testcase classname="types/plain" name="gate2-identity" />
    <testcase classname="types/plain" name="gate3-untouched" />
    <testcase classname="types/plain" name="gate4-scale">
      <skipped type="skipped" message="no check of this gate applies" />
    </testcase>
    <testcase classname="types/blocks" name="gate1-reference">
      <system-out>types/blocks: waived: extremes; waived: nonfinite</system-out>
    </testcase>
    <testcase classname="types/blocks" name="gate2-identity" />
    <testcase classname="types/blocks" name="gate3-untouched" />
    <testcase classname="types/blocks" name="gate4-scale">
      <skipped type="skipped" message="no check of this gate applies" />
    </testcase>
    <testcase classname="types/borrowed" name="gate1-reference">
      <system-out>types/borrowed: waived: extremes; waived: nonfinite</system-out>
    </testcase>
    <testcase classname="types/borrowed" name="gate2-identity" />
    <testcase classname="types/borrowed" name="gate3-untouched" />
    <testcase classname="types/borrowed" name="gate4-scale">
      <skipped type="skipped" message="no check of this gate applies" />
    </testcase>
    <testcase classname="types/stored" name="gate1-reference" />
    <testcase classname="types/stored" name="gate2-identity" />
    <testcase classname="types/stored" name="gate3-untouched" />
    <testcase classname="types/stored" name="gate4-scale">
      <skipped type="skipped" message="no check of this gate applies" />
    </testcase>
    <testcase classname="types/functions" name="gate1-reference" />
    <testcase classname="types/functions" name="gate2-identity" />
    <testcase classname="types/functions" name="gate3-untouched" />
    <testcase classname="types/functions" name="gate4-scale">
      <skipped type="skipped" message="no check of this gate applies" />
    </testcase>
    <testcase classname="faulty/sound" name="gate1-reference">
      <system-out>faulty/sound: waived: extremes; waived: nonfinite
faulty/sound: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="faulty/sound" name="gate2-identity">
      <system-out>faulty/sound: waived: rows; waived: permute
faulty/sound: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="faulty/sound" name="gate3-untouched">
      <system-out>faulty/sound: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="faulty/sound" name="gate4-scale">
      <system-out>faulty/sound: waived: over_cap; not run: wide
faulty/sound: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="faulty/drops-a-weight" name="gate1-reference">
      <failure type="failed" message="fails bound, exact, extremes, nonfinite">FAIL faulty/drops-a-weight: bound (gate 1)
  case: rows=3, n=6; dense values; seed 0
  y[0, 5]: got 0.822016299 (0x3f526fa9), wanted 3.38586688 (0x4058b20b), allowed 3.38586617 (0x4058b208) to 3.3858676 (0x4058b20e)
  3 of 18 elements are wrong; every row; only the last column
  map of 3 x 6, 1 x 1 to a cell (# wrong, + partly, . right)
  0 .....#
  1 .....#
  2 .....#
  rerun: kernelgate run --contract contract.yaml --set faulty --only drops-a-weight --check bound --backend cpu --seed 0 --case 400600d246
  smallest failing case: rows=1, n=6; dense values; seed 0
  replay: kernelgate replay .kernelgate/faulty-drops-a-weight-bound-afedab.zip

FAIL faulty/drops-a-weight: exact (gate 1)
  case: rows=3, n=6; exact values; seed 0
  y[0, 5]: got 0.822016299 (0x3f526fa9), wanted 1.30498755 (0x3fa709d5), allowed 1.30498731 (0x3fa709d3) to 1.30498767 (0x3fa709d6)
  3 of 18 elements are wrong; every row; only the last column
  map of 3 x 6, 1 x 1 to a cell (# wrong, + partly, . right)
  0 .....#
  1 .....#
  2 .....#
  rerun: kernelgate run --contract contract.yaml --set faulty --only drops-a-weight --check exact --backend cpu --seed 0 --case 42107ed77d

FAIL faulty/drops-a-weight: extremes (gate 1)
  case: rows=52, n=6; extreme values; seed 0
  y[1, 5]: got 0.822016299 (0x3f526fa9), wanted 3.83939542e+14 (0x57ae9872), allowed 3.83939441e+14 (0x57ae986f) to 3.83939609e+14 (0x57ae9874)
  36 of 312 elements are wrong; 36 of 52 rows (69.2%); only the last column
  map of 52 x 6, 7 x 1 to a cell (# wrong, + partly, . right)
   0 .....+
   7 .....+
  14 .....+
  21 .....+
  28 .....+
  35 .....+
  42 .....+
  49 .....#
  rerun: kernelgate run --contract contract.yaml --set faulty --only drops-a-weight --check extremes --backend cpu --seed 0 --case 833376b415

FAIL faulty/drops-a-weight: nonfinite (gate 1)
  case: rows=25, n=6; nonfinite values in x; seed 0
  y[0, 5]: got 0.822016299 (0x3f526fa9), wanted 2.88433552 (0x403898f4), allowed 2.88433504 (0x403898f2) to 2.88433623 (0x403898f7)
  22 of 150 elements are wrong; 22 of 25 rows (88.0%); only the last column
  map of 25 x 6, 4 x 1 to a cell (# wrong, + partly, . right)
   0 .....+
   4 .....+
   8 .....#
  12 .....+
  16 .....#
  20 .....#
  24 .....#
  rerun: kernelgate run --contract contract.yaml --set faulty --only drops-a-weight --check nonfinite --backend cpu --seed 0 --case a971574b23</failure>
    </testcase>
    <testcase classname="faulty/drops-a-weight" name="gate2-identity">
      <failure type="failed" message="fails same_as">FAIL faulty/drops-a-weight: same_as (gate 2)
  case: rows=3, n=6; dense values; seed 0
  y[0, 5] is 0.822016299 (0x3f526fa9) here, and 3.38586664 (0x4058b20a) in sound
  3 of 18 elements are wrong; every row; only the last column
  map of 3 x 6, 1 x 1 to a cell (# wrong, + partly, . right)
  0 .....#
  1 .....#
  2 .....#
  rerun: kernelgate run --contract contract.yaml --set faulty --only drops-a-weight --check same_as --backend cpu --seed 0 --case 400600d246</failure>
    </testcase>
    <testcase classname="faulty/drops-a-weight" name="gate3-untouched">
      <system-out>faulty/drops-a-weight: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="faulty/drops-a-weight" name="gate4-scale">
      <system-out>faulty/drops-a-weight: waived: over_cap; not run: wide
faulty/drops-a-weight: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="faulty/skips-nothing" name="gate1-reference">
      <system-out>faulty/skips-nothing: waived: extremes; waived: nonfinite
faulty/skips-nothing: not run: 1 case (they need a GPU)
faulty/skips-nothing: assumes sum_bits=13
faulty/skips-nothing: assumes tanh=approx</system-out>
    </testcase>
    <testcase classname="faulty/skips-nothing" name="gate2-identity">
      <system-out>faulty/skips-nothing: waived: rows
faulty/skips-nothing: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="faulty/skips-nothing" name="gate3-untouched">
      <failure type="failed" message="fails skip">FAIL faulty/skips-nothing: skip (gate 3)
  case: rows=3, slots=2, experts=3, n=2, k=4; dense values; often routing, skip=0; seed 0
  y[0, 1, 0] belongs to the skipped expert 0, and was overwritten with nan (0x7fffffff)
  4 of 12 elements are wrong; 2 of 3 rows (66.7%), only rows 0, 2; only the last index of slots; all of expert 0
  map of 6 x 2, 1 x 1 to a cell (# wrong, + partly, . right)
  0 ..
  1 ##
  2 ..
  3 ..
  4 ..
  5 ##
  rerun: kernelgate run --contract contract.yaml --set faulty --only skips-nothing --check skip --backend cpu --seed 0 --case 39131e3f61
  smallest failing case: rows=1, slots=2, experts=3, n=2, k=4; dense values; often routing, skip=0; seed 0
  replay: kernelgate replay .kernelgate/faulty-skips-nothing-skip-ca1115.zip</failure>
    </testcase>
    <testcase classname="faulty/skips-nothing" name="gate4-scale">
      <system-out>faulty/skips-nothing: waived: over_cap; not run: wide
faulty/skips-nothing: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="faulty/too-long" name="gate1-reference">
      <system-out>faulty/too-long: not run: 8 cases (they need a GPU)</system-out>
    </testcase>
    <testcase classname="faulty/too-long" name="gate2-identity">
      <system-out>faulty/too-long: not run: 8 cases (they need a GPU)</system-out>
    </testcase>
    <testcase classname="faulty/too-long" name="gate3-untouched">
      <system-out>faulty/too-long: not run: 8 cases (they need a GPU)</system-out>
    </testcase>
    <testcase classname="faulty/too-long" name="gate4-scale">
      <failure type="failed" message="fails limits">KNOWN faulty/too-long: over_cap (gate 4)
  known: its rows are on grid y
  case: rows=131077; dense values; seed 0
  twice (grid (1, 131077, 1), block (1, 1, 1)) was refused: grid y is 131,077, and the limit is 65,535
  rerun: kernelgate run --contract contract.yaml --set faulty --only too-long --check over_cap --backend cpu --seed 0 --case f5a79e041c

LIMIT faulty/too-long: limits (gate 4)
  case: rows=70000; dense values; seed 0
  twice (grid (1, 70000, 1), block (1, 1, 1)) does not fit sm_80: grid y is 70,000, and the limit is 65,535
  twice (grid (1, 70000, 1), block (1, 1, 1)) does not fit sm_90: grid y is 70,000, and the limit is 65,535
  rerun: kernelgate run --contract contract.yaml --set faulty --only too-long --check limits --backend cpu --seed 0 --case 5de434f0e3
  smallest failing case: rows=65536; dense values; seed 0
  replay: kernelgate replay .kernelgate/faulty-too-long-limits-0e4b3a.zip</failure>
    </testcase>
    <testcase classname="faulty/idle-option" name="gate1-reference">
      <skipped type="skipped" message="vacuous: bound; waived: extremes; waived: nonfinite" />
      <system-out>faulty/idle-option: vacuous: bound; waived: extremes; waived: nonfinite
faulty/idle-option: states the tolerance atol=1e-06
faulty/idle-option: states the tolerance rtol=1e-06</system-out>
    </testcase>
    <testcase classname="faulty/idle-option" name="gate2-identity" />
    <testcase classname="faulty/idle-option" name="gate3-untouched" />
    <testcase classname="faulty/idle-option" name="gate4-scale">
      <skipped type="skipped" message="no check of this gate applies" />
    </testcase>
    <testcase classname="faulty/needs-a-gpu" name="gate1-reference">
      <error type="error" message="this backend cannot run it">NOT RUN faulty/needs-a-gpu
  extremes is waived: it is slow
  nonfinite is waived: it is slow
  `arrays: cupy` needs the cuda backend</error>
    </testcase>
    <testcase classname="faulty/needs-a-gpu" name="gate2-identity">
      <error type="error" message="this backend cannot run it">NOT RUN faulty/needs-a-gpu
  extremes is waived: it is slow
  nonfinite is waived: it is slow
  `arrays: cupy` needs the cuda backend</error>
    </testcase>
    <testcase classname="faulty/needs-a-gpu" name="gate3-untouched">
      <error type="error" message="this backend cannot run it">NOT RUN faulty/needs-a-gpu
  extremes is waived: it is slow
  nonfinite is waived: it is slow
  `arrays: cupy` needs the cuda backend</error>
    </testcase>
    <testcase classname="faulty/needs-a-gpu" name="gate4-scale">
      <error type="error" message="this backend cannot run it">NOT RUN faulty/needs-a-gpu
  extremes is waived: it is slow
  nonfinite is waived: it is slow
  `arrays: cupy` needs the cuda backend</error>
    </testcase>
    <testcase classname="mutated/negate" name="gate1-reference">
      <system-out>mutated/negate: waived: extremes; waived: nonfinite
mutated/negate: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="mutated/negate" name="gate2-identity">
      <system-out>mutated/negate: waived: rows
mutated/negate: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="mutated/negate" name="gate3-untouched">
      <system-out>mutated/negate: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="mutated/negate" name="gate4-scale">
      <system-out>mutated/negate: waived: over_cap; not run: wide
mutated/negate: not run: 1 case (they need a GPU)</system-out>
    </testcase>
    <testcase classname="fields/scale-from-python" name="control-other-bits" />
    <testcase classname="fields/routed" name="control-ignores-skip" />
    <testcase classname="fields/within-ulps" name="control-keeps-the-sign" />
    <testcase classname="fields/routed" name="control-traps" />
    <testcase classname="fields/in-place" name="control-too-many-threads" />
    <testcase classname="fields/routed" name="control-narrow-offset">
      <skipped type="skipped" message="no case of `wide` can run here: they need a GPU" />
      <system-out>the control fields/narrow-offset was not run: no case of `wide` can run here: they need a GPU</system-out>
    </testcase>
    <testcase classname="faulty/too-long" name="control-no-bug">
      <failure type="failed" message="missed">MISSED faulty/no-bug: a control of too-long, for bound
  `bound` passes on it, so the contract does not catch this bug here (2 of its cases were not run)</failure>
    </testcase>
  </testsuite>
</testsuites>
