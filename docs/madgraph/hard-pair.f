      logical function dummy_cuts(p)
c     For qcd.txt: the partons near a b quark must have a summed pT
c     above 400 GeV, since only they can make a selected jet.
      implicit none
      include 'nexternal.inc'
      double precision p(0:3,nexternal), px, py, r2
      integer i
      external r2

c     Partons 3 and 4 are the b quarks. r2 is the square of Delta R.
      px = p(1,3) + p(1,4)
      py = p(2,3) + p(2,4)
      do i = 5, nexternal
        if (min(r2(p(0,i),p(0,3)), r2(p(0,i),p(0,4))) .lt. 1d0) then
          px = px + p(1,i)
          py = py + p(2,i)
        endif
      enddo
      dummy_cuts = hypot(px, py) .gt. 400d0
      return
      end
