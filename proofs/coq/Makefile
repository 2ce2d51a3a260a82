# `make` checks the theorem in Model.v. `make recheck` checks it again with coqchk, Coq's separate checker.
COQC ?= coqc
COQCHK ?= coqchk
PATHS := -Q . Tfcompile
# The standard library's axioms for the real numbers and for classical logic.
AXIOMS := ClassicalDedekindReals.sig_forall_dec ClassicalDedekindReals.sig_not_dec Classical_Prop.classic \
	FunctionalExtensionality.functional_extensionality_dep

.PHONY: theorem library recheck clean
.DELETE_ON_ERROR:

# This runs every time, so no file from an earlier run can stand in for the check.
theorem: library
	@rm -f Model.vo Check.vo axioms.txt
	$(COQC) $(PATHS) Model.v
	$(COQC) $(PATHS) Check.v > Check.out
	@awk -v allowed=" Axioms: $(AXIOMS) " '/^Axioms:/ { listed = 1 } \
		/^[^ ]/ && !index(allowed, " " $$1 " ") { print "The theorem rests on " $$1 "."; failed = 1 } \
		END { if (!listed) print "Check.v does not print its axioms."; exit failed || !listed }' Check.out
	@mv Check.out axioms.txt
	@cat axioms.txt
	@echo "Coq has checked the theorem in Model.v."

library: Soundness.vo Exact.vo Ieee.vo

recheck: theorem
	$(COQCHK) -silent -o -bytecode-compiler yes $(PATHS) Tfcompile.Check

clean:
	rm -f *.vo *.vok *.vos *.glob .*.aux Check.out axioms.txt

%.vo: %.v
	$(COQC) $(PATHS) $<

Vectors.vo: Statement.vo
Descent.vo Rounding.vo: Vectors.vo
Layers.vo Rationals.vo: Rounding.vo
Curves.vo: Descent.vo Rationals.vo
Registers.vo: Curves.vo Layers.vo
Heads.vo: Descent.vo Layers.vo Rationals.vo
Checker.vo: Heads.vo Registers.vo
Soundness.vo: Checker.vo
Exact.vo Ieee.vo: Rationals.vo
