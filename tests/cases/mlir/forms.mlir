// Each custom form that the parser knows. It is not meant to run.
#set = affine_set<(d0)[s0] : (d0 - 2 >= 0, s0 - d0 == 0)>
module @m attributes {foo.bar = 1 : i32} {
memref.global "private" constant @tab : memref<2xi32> = dense<[1, 2]> {alignment = 64 : i64}
memref.global @g : memref<4xf32> = uninitialized
func.func private @ext(i32, memref<?xf32> {llvm.noalias}) -> (f32, i32)
func.func @f(%A: memref<?x8xf32> {llvm.noalias}, %B: memref<4x4xf32, strided<[?, 1], offset: ?>, 1>, %n: index, %x: f32, %k: i32, %C: memref<4x4xf32, affine_map<(d0,d1)->(d1,d0)>>) -> (f32 {a.b}) attributes {llvm.emit_c_interface} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %t = arith.constant true
  %z = arith.constant 0xFF800000 : f32
  %z1 = arith.constant 0.1 : f32
  %g = memref.get_global @g : memref<4xf32>
  %r:2 = affine.for %i = max affine_map<()[s0]->(0, s0 - 4)>()[%n] to %n step 2 iter_args(%a = %x, %b = %k) -> (f32, i32) {
    %v = affine.load %A[%i floordiv 2 + symbol(%n), %i mod 8] : memref<?x8xf32>
    %w = arith.addf %v, %a fastmath<nnan,contract> : f32
    %q = affine.if #set(%i)[%n] -> f32 { affine.yield %w : f32 } else { affine.yield %v : f32 }
    affine.if #set(%i)[%n] { affine.store %q, %A[0, 0] : memref<?x8xf32> }
    %m = affine.min affine_map<(d0)[s0]->(d0 ceildiv 3, s0)>(%i)[%n]
    %bb = arith.addi %b, %b overflow<nsw> : i32
    affine.yield %q, %bb : f32, i32
  } {foo = 1}
  %s = affine.parallel (%i, %j) = (0, max(1, symbol(%n))) to (min(symbol(%n), 4), 8) step (2, 1) reduce ("addf") -> f32 { affine.yield %x : f32 }
  affine.parallel (%i) = (0) to (%n) { }
  %p = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%x) -> f32 {
    scf.reduce(%x : f32) { ^bb0(%l: f32, %rr: f32): %o = arith.addf %l, %rr : f32
      scf.reduce.return %o : f32 }
  }
  scf.parallel (%i) = (%c0) to (%n) step (%c1) { }
  scf.forall (%i, %j) in (%n, 4) { }
  scf.forall (%i) = (1) to (%n) step (2) { }
  %u = scf.for %i = %k to %k step %k iter_args(%a = %x) -> f32 : i32 { scf.yield %a : f32 }
  %cm = arith.cmpi ult, %n, %c0 : index
  %cf = arith.cmpf olt, %x, %x : f32
  %se = arith.select %cm, %x, %u : f32
  %ic = arith.index_cast %n : index to i32
  %tr = arith.truncf %x : f32 to f16
  %tr2 = arith.truncf %x downward : f32 to f16
  %fm = math.fma %x, %x, %x : f32
  %pw = math.fpowi %x, %k : f32, i32
  %i1 = scf.if %cm -> f32 { scf.yield %x : f32 } else { scf.yield %x : f32 }
  scf.if %cm { memref.store %x, %g[%c0] {nontemporal = true} : memref<4xf32> }
  %e = scf.execute_region -> f32 { scf.yield %x : f32 }
  %al = memref.alloc(%n) {alignment = 64} : memref<?x8xf32>
  %aa = memref.alloca() : memref<f32>
  %l0 = affine.load %aa[] : memref<f32>
  %sv = memref.subview %A[%n, 0] [1, 4] [1, 2] : memref<?x8xf32> to memref<4xf32, strided<[2], offset: ?>>
  %ca = memref.cast %A : memref<?x8xf32> to memref<?x?xf32>
  %co = memref.collapse_shape %A [[0, 1]] : memref<?x8xf32> into memref<?xf32>
  %ex = memref.expand_shape %A [[0], [1, 2]] output_shape [%n, 2, 4] : memref<?x8xf32> into memref<?x2x4xf32>
  %tp = memref.transpose %A (i, j) -> (j, i) : memref<?x8xf32> to memref<8x?xf32, strided<[1, 8]>>
  %at = memref.atomic_rmw addf %x, %g[%c0] : (f32, memref<4xf32>) -> f32
  memref.assume_alignment %A, 16 : memref<?x8xf32>
  memref.copy %A, %al : memref<?x8xf32> to memref<?x8xf32>
  %cl:2 = func.call @ext(%k, %co) : (i32, memref<?xf32>) -> (f32, i32)
  %d = memref.dim %A, %c0 : memref<?x8xf32>
  memref.dealloc %al : memref<?x8xf32>
  return %r#0 : f32
}}
